# Headway beside an agent, in Kubernetes 1.29 or later. Replace both images, and make the secret first:
#   kubectl create secret generic headway --from-literal HEADWAY_STORE=redis://:PASSWORD@redis:6379/0 \
#     --from-literal HEADWAY_ADMIN_TOKEN=$(openssl rand -hex 24) --from-literal HEADWAY_SECRET=$(openssl rand -hex 24)
#   kubectl apply -f config/deploy/kubernetes-sidecar.yaml
# The agent's container cannot read the secret. Bring your own Redis, and keep the agent from it with a password.
apiVersion: v1
kind: ConfigMap
metadata:
  name: headway
data:
  headway.yaml: |
    upstreams:
      openai: https://api.openai.com
      anthropic: https://api.anthropic.com
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 2
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      terminationGracePeriodSeconds: 60 # For the agent's exit, and then shutdown.drain.
      initContainers:
        - name: headway
          image: registry.example.com/headway:latest
          restartPolicy: Always # A sidecar: it starts before the agent, and is stopped after it.
          env:
            - {name: HEADWAY_CONFIG, value: /etc/headway/headway.yaml}
            - {name: HEADWAY_LISTEN, value: "127.0.0.1:8787"} # For this pod alone.
            - {name: HEADWAY_ADMIN, value: "0.0.0.0:8788"}
          envFrom:
            - secretRef: {name: headway} # HEADWAY_ADMIN_TOKEN, HEADWAY_SECRET and HEADWAY_STORE.
          ports:
            - {name: headway-admin, containerPort: 8788}
          # Commands, because the kubelet's own requests cannot reach loopback.
          startupProbe:
            exec: {command: [python, -m, headway_proxy.serving.probe]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: {command: [python, -m, headway_proxy.serving.probe]}
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            exec: {command: [python, -m, headway_proxy.serving.probe, ready]}
            periodSeconds: 15
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi} # Leaves room for conversation_memory, and for parsing what it holds.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: headway, mountPath: /etc/headway, readOnly: true}
            - {name: headway-state, mountPath: /var/lib/headway} # The local store, if the secret names no Redis.
      containers:
        - name: agent
          image: registry.example.com/agent:latest
          env: # Runs are inferred from the conversation. To state one, call /r/<run>/openai/v1.
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/openai/v1"}
            - {name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8787/anthropic"}
      volumes:
        - name: headway
          configMap: {name: headway}
        - name: headway-state
          emptyDir: {}
