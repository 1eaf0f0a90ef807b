# One build as a KubeRay job. Needs KubeRay 1.5.1 or later, for `authOptions`.
# Push the image of docker/Dockerfile, set its name and the bucket here, then:
#
#   kubectl create secret generic avshards-s3 --from-env-file s3.env   # AWS_ACCESS_KEY_ID=... and so on
#   kubectl apply --filename cluster/kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: avshards
spec:
  # Status 1 means "done, with failed videos", which is no reason to run again.
  entrypoint: bash -c 'avshards preprocess s3://BUCKET/videos s3://BUCKET/cache; test $? -le 1'
  backoffLimit: 3 # every new attempt resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0 # the image's
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          containers:
            - name: head
              image: registry.example.com/avshards:cpu
              envFrom:
                - secretRef: {name: avshards-s3}
              resources:
                limits: {cpu: "4", memory: 12Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: registry.example.com/avshards:cpu
                envFrom:
                  - secretRef: {name: avshards-s3}
                resources:
                  limits: {cpu: "16", memory: 32Gi}
