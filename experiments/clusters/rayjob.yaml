# Kubernetes, with KubeRay 1.6 or later: one run, on a cluster that is made for it and deleted after it.
# Fill in the REPLACE_ values; docs/cloud.md has the steps. This file has not been run on Kubernetes.

# The head's identity, for the bucket to admit. KubeRay would make one with a name that is not known beforehand.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmpo
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: vmpo-ant
spec:
  # The pods' disks go with the cluster: the mirror is all that is left of the run.
  entrypoint: >-
    python /opt/vmpo/submit.py ant --learner.device cuda --learner.compile true
    --cluster.samplers 30 --cluster.min_samplers 30 --cluster.start_seconds 1200
    --sync.mode async --run.mirror REPLACE_MIRROR_URL
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"  # as in constraints.txt
    authOptions:
      mode: token  # KubeRay keeps a random token in a Secret, and gives it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2  # the one that aws.yaml and gcp.yaml get from Ray
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "4"  # of 12, so that samplers leave the rest to the driver and to Ray itself
      template:
        spec:
          serviceAccountName: vmpo  # KubeRay gives it the autoscaler's rights
          securityContext: {runAsNonRoot: true}
          containers:
            - name: head
              image: REPLACE_REGISTRY/vmpo:cuda
              envFrom:
                # The mirror's credentials, unless the pod has an identity of its own.
                - secretRef: {name: vmpo-mirror, optional: true}
              resources:
                requests: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
    workerGroupSpecs:
      - groupName: samplers
        replicas: 0
        minReplicas: 0
        maxReplicas: 1  # enough for Ant in lanes; a slower env needs more
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            # GKE's label for spot nodes. On EKS: eks.amazonaws.com/capacityType: SPOT
            nodeSelector:
              cloud.google.com/gke-spot: "true"
            tolerations:
              - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: REPLACE_REGISTRY/vmpo:cpu
                resources:  # what fits on a 32-core node beside Kubernetes itself
                  requests: {cpu: "30", memory: 48Gi}
                  limits: {cpu: "30", memory: 48Gi}
