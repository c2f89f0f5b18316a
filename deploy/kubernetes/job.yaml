# A job with a cluster of its own, for the dask operator. Push the image, put its name and your
# bucket below, and then:
#     ../certificates.sh tls
#     kubectl create secret generic dkernel-tls --from-file=tls
#     kubectl create secret generic dkernel-s3 --from-env-file=s3.env   # AWS_ACCESS_KEY_ID=...
#     kubectl apply -f job.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dkernel
spec:
  job:
    spec:
      restartPolicy: OnFailure # The next run resumes.
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: &volumes
        - name: tls
          secret: {secretName: dkernel-tls, defaultMode: 288} # 0440
        - name: scratch
          emptyDir: {}
      containers:
        - name: job
          image: &image dkernel:0.2.0
          args: [python, /opt/dkernel/job.py, "s3://your-bucket/dkernel"]
          env: &address # The operator's own value would say tcp://.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dkernel-scheduler:8786"}
          envFrom: &credentials
            - secretRef: {name: dkernel-s3}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/dkernel/tls, readOnly: true}
            - {name: scratch, mountPath: /scratch}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              volumeMounts: *mounts
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dkernel
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              env: *address
              envFrom: *credentials
              resources:
                requests: {cpu: "2", memory: 4G}
                limits: {memory: 4G}
              volumeMounts: *mounts
