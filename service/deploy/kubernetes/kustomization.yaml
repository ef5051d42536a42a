# docs/how-to/operations.md describes these. Point newName at your own build of the image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [config.yaml, deployment.yaml, service.yaml, scaling.yaml]
images:
  - name: rerankd
    newName: registry.example.com/rerankd
    newTag: 0.3.0
