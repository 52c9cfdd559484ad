# morsel as a native sidecar, for Kubernetes 1.29 or later. Replace both images, and give the URL of your Redis:
#
#   kubectl create secret generic redis --from-literal=url=redis://:PASSWORD@redis:6379
#
# An init container with restartPolicy: Always starts before the application, and is stopped only after it has exited.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9380"
    spec:
      # The application's time to stop, and then morsel's: server.shutdown_timeout, 10 seconds.
      terminationGracePeriodSeconds: 45
      initContainers:
        - name: morsel
          image: registry.example/morsel:0.1.0
          restartPolicy: Always
          env:
            - name: MORSEL__UPSTREAM__URL
              valueFrom:
                secretKeyRef: { name: redis, key: url }
            # Only this pod may connect.
            - { name: MORSEL__SERVER__LISTEN, value: "127.0.0.1:6380" }
            - { name: MORSEL__ADMIN__LISTEN, value: "0.0.0.0:9380" }
            # Half of the memory limit, so that morsel closes a greedy client before the kernel ends morsel.
            - { name: MORSEL__LIMITS__TOTAL_BUFFER, value: 256MiB }
            - { name: MORSEL__LOG__FORMAT, value: json }
          ports:
            - { name: morsel-admin, containerPort: 9380 }
          # The application starts once this passes, whether or not Redis is up.
          startupProbe:
            httpGet: { path: /live, port: morsel-admin }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /live, port: morsel-admin }
            timeoutSeconds: 5
          # This takes the whole pod out of service while Redis is away. Drop it if the application can do without Redis.
          readinessProbe:
            httpGet: { path: /ready, port: morsel-admin }
            periodSeconds: 5
            timeoutSeconds: 2
          # morsel uses one core at most. A CPU limit would only add latency.
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      containers:
        - name: app
          image: registry.example/app:1.0.0
          env:
            # The application logs in as itself: add its own password.
            - { name: REDIS_URL, value: "redis://127.0.0.1:6380" }
