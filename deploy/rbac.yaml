# All that `validator run --backend kubernetes` needs: a namespace for its Jobs, an account and its roles.
# To run under your own login, add it to the subjects of each binding.
apiVersion: v1
kind: Namespace
metadata:
  name: validator
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: validator, namespace: validator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: validator-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # They describe the GPUs that nodes offer through Dynamic Resource Allocation (DRA).
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: validator-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: validator-nodes}
subjects:
  - {kind: ServiceAccount, name: validator, namespace: validator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: validator, namespace: validator}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  # Each holds one probe and goes with its Job. Add `secrets` here if the matrix's `env` holds any.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Only events tell why a Job has no pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: validator, namespace: validator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: validator}
subjects:
  - {kind: ServiceAccount, name: validator, namespace: validator}
---
# Only for nodes that offer their GPUs through DRA. Bound like this, the role holds in the one namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: validator-claims}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: validator-claims, namespace: validator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: validator-claims}
subjects:
  - {kind: ServiceAccount, name: validator, namespace: validator}
---
# Probes get no network, unless one of your checks asks for it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: validator-probes, namespace: validator}
spec:
  podSelector:
    matchLabels: {validator/network: none}
  policyTypes: [Ingress, Egress]
