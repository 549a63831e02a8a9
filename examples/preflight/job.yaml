# A Job whose GPUs are checked before it starts, with no change to its image.
#   validator preflight --export preflight.pyz
#   kubectl create configmap preflight --from-file preflight.pyz
#   kubectl apply --filename job.yaml
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      volumes:
        - {name: preflight, configMap: {name: preflight}}
      initContainers:
        - name: preflight
          # Give it the job's image, variables and number of GPUs. The kubelet then hands the same GPUs on to the job.
          image: your/trainer:1.0
          command: [python3, /preflight/preflight.pyz]
          volumeMounts:
            - {name: preflight, mountPath: /preflight}
          resources:
            limits: {nvidia.com/gpu: 8}
          # With this, `kubectl describe pod` shows the cause.
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: train
          image: your/trainer:1.0
          command: [torchrun, --nproc-per-node=8, train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
