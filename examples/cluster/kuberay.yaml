# A KubeRay job that starts Ray on our image, makes a dataset, and ends the cluster. See docs/clusters.md.
# Replace IMAGE, BUCKET and SERVICE_ACCOUNT, whose identity must be able to read and write the bucket. Then:
#
#   kubectl apply -f examples/cluster/kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tfrecord-pipeline
spec:
  entrypoint: >-
    tfrecord-pipeline create --runner ray
    --input_dir s3://BUCKET/corpus --output_dir s3://BUCKET/out --encoder_path s3://BUCKET/tokenizer.json
  backoffLimit: 3  # each new attempt goes on from the finished work
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # that of constraints.txt
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head runs the launcher, and no task
        object-store-memory: "200000000"
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: SERVICE_ACCOUNT
          containers:
            - name: head
              image: IMAGE
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams:
          object-store-memory: "200000000"
        template:
          spec:
            serviceAccountName: SERVICE_ACCOUNT
            containers:
              - name: worker
                image: IMAGE
                env:
                  - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                resources:
                  limits: {cpu: "8", memory: 8Gi}
