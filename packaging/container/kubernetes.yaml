# Three replicas of the gateway. Set the image, and the host name in all three places. docs/container.md has the
# two secrets that it needs. It brings neither PostgreSQL nor NATS.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker-gateway
spec:
  replicas: 3
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: broker-gateway
  strategy:
    # A replica that stops sends its devices away, so its successor is ready first.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set variables that begin with BROKER_, as the gateway's own settings do.
      enableServiceLinks: false
      # --stop-delay, then the 25 s of --drain-timeout, then writing the audit trail.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: gateway
          image: localhost/broker-gateway
          args: [serve, "--listen=0.0.0.0:7878", --behind-proxy, --stop-delay=10]
          env:
            - {name: BROKER_PUBLIC_URL, value: "https://mcp.example.com"}
            # Named singly, so that a replica that lacks one doesn't start. It would keep a database of its own.
            - name: BROKER_DATABASE_URL
              valueFrom: {secretKeyRef: {name: broker-gateway, key: BROKER_DATABASE_URL}}
            - name: BROKER_NATS_URL
              valueFrom: {secretKeyRef: {name: broker-gateway, key: BROKER_NATS_URL}}
          envFrom:
            - secretRef: {name: broker-gateway}
          ports:
            - {name: http, containerPort: 7878}
          # It answers once the database is migrated, which may take minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # An outage of NATS must not take every replica out.
          readinessProbe:
            httpGet: {path: "/readyz?exclude=nats", port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # Callers can make it hold 1 GiB of large messages, beside its connections and devices.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: broker-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: broker-gateway
---
apiVersion: v1
kind: Service
metadata:
  name: broker-gateway
spec:
  selector:
    app.kubernetes.io/name: broker-gateway
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: broker-gateway
spec:
  tls:
    - hosts: [mcp.example.com]
      secretName: broker-gateway-tls
  rules:
    - host: mcp.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: broker-gateway, port: {name: http}}
