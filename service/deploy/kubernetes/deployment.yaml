apiVersion: apps/v1
kind: Deployment
metadata:
  name: rerankd
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: rerankd
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: *labels
    spec:
      # Longer than drain_delay_s and drain_timeout_s together.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: rerankd
          # Built with BAKE_MODELS=true, since nothing but /tmp can be written.
          image: rerankd
          args: [serve, --config, /etc/rerankd/rerankd.toml]
          # For RERANKD_API_KEYS and the back ends' credentials.
          envFrom:
            - secretRef: {name: rerankd, optional: true}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          # Whole cores, with the limit equal to the request: the server starts a worker for each core of the limit.
          resources:
            requests: &resources {cpu: "4", memory: 2Gi}
            limits: *resources
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 3
          # Slower to fail than a drain, during which health says NOT_SERVING.
          livenessProbe:
            grpc: {port: 50051}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder, since a file mounted by subPath never changes.
            - {name: config, mountPath: /etc/rerankd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: rerankd}
        - name: tmp
          emptyDir: {sizeLimit: 100Mi}
