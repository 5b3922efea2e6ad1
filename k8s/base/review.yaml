# The review page and the reports of one site. It starts once the Secret penwatch-review exists.
apiVersion: v1
kind: Service
metadata: {name: review}
spec:
  selector: {app: review}
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: review}
spec:
  replicas: 1  # It caches recent clips in memory.
  selector:
    matchLabels: {app: review}
  template:
    metadata:
      labels: {app: review}
    spec:
      serviceAccountName: penwatch-review
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: review
          image: penwatch
          command: [penwatch, review]
          args:
            - /etc/penwatch/sites/$(PENWATCH_REVIEW_SITE).yaml
            - --host=0.0.0.0
            - --port=8000
            - --no-browser
          envFrom:
            - configMapRef: {name: penwatch-env}
            - secretRef: {name: penwatch-s3, optional: true}
          env:
            - name: PENWATCH_REVIEW_TOKEN
              valueFrom:
                secretKeyRef: {name: penwatch-review, key: token}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: sites, mountPath: /etc/penwatch/sites, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: sites
          configMap: {name: penwatch-sites}
