#!/usr/bin/env bash
# The first process of the test cluster's own network, mount and PID namespaces. When it ends, all the rest goes too.
#   boot.sh FOLDER ADDRESS      FOLDER holds the settings, and gets the logs
set -euo pipefail
cd "$1"
address=$2

ip link set lo up
ip link add cluster type bridge
ip address add "$address/32" dev cluster
ip link set cluster up

# The kubelet and containerd write to fixed places, and the kubelet rewrites kernel settings. Both get stand-ins.
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
for setting in /proc/sys/vm/{overcommit_memory,panic_on_oom} /proc/sys/kernel/{panic,panic_on_oops,keys/root_max*}; do
    [[ -e $setting ]] || continue
    cat "$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "$setting"
done
mount --make-rshared /

start() { "$@" >"$1.log" 2>&1 & }
start etcd --data-dir /run/etcd --unsafe-no-fsync \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
start containerd --config containerd.toml
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
    --tls-cert-file cert.pem --tls-private-key-file key.pem --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file key.pem --service-account-signing-key-file key.pem --service-account-issuer tests \
    --service-cluster-ip-range 10.213.2.0/24 --kubelet-preferred-address-types InternalIP \
    --disable-admission-plugins TaintNodesByCondition --audit-policy-file audit.json --audit-log-path audit.log

until ctr -a "$PWD/containerd.sock" -n k8s.io images import pause.tar >ctr.log 2>&1; do sleep 0.2; done
until kubectl --kubeconfig inside.json get --raw /readyz >/dev/null 2>&1; do sleep 0.2; done

quick=(--kubeconfig inside.json --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 500)
start kube-scheduler "${quick[@]}"
# No node controller, which would mark simulated nodes as lost.
start kube-controller-manager "${quick[@]}" \
    --controllers job,garbagecollector,ttl-after-finished,serviceaccount,resourcequota,disruption,resourceclaim-controller
start kubelet --config kubelet.json --kubeconfig inside.json --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet/pki" \
    --hostname-override real --node-ip "$address"

# The tests hold the other end of standard input, so the cluster ends with them however they end.
read -r _ || true
