# The image is that of `cargo xtask dist`; docs/daemon.md says how to load it. No cluster has run this file.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nmt-trace
spec:
  selector:
    matchLabels: { app: nmt-trace }
  template:
    metadata:
      labels: { app: nmt-trace }
    spec:
      hostPID: true
      # Gives the pod its node's name and address, by which reports then name it.
      hostNetwork: true
      nodeSelector: { kubernetes.io/os: linux, kubernetes.io/arch: amd64 }
      # Tainted nodes have leaks too, and one that is short of memory is the one to watch.
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      containers:
        - name: nmt-trace
          image: localhost/nmt-trace:0.1.0
          args: [daemon, --all, --listen, "0.0.0.0:9477"]
          securityContext: { privileged: true }
          ports:
            - { name: metrics, containerPort: 9477 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
          resources:
            requests: { cpu: 20m, memory: 200Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/nmt-trace }
      volumes:
        - name: state
          hostPath: { path: /var/lib/nmt-trace, type: DirectoryOrCreate }
