# A cluster on one machine. See docs/deployment.md.
name: hetcdc

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-hetcdc: &hetcdc
  <<: *confined
  image: hetcdc:local
  pull_policy: never
  init: true
  tmpfs: ["/tmp:mode=1777"]

x-environment: &environment
  HETCDC_CREDENTIALS: /etc/hetcdc/credentials
  HETCDC_COORDINATOR: coordinator:7070
  HETCDC_MULTICAST_INTERFACE: eth0

x-service: &service
  <<: *hetcdc
  restart: unless-stopped
  healthcheck:
    test: no_proxy=127.0.0.1 python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:9070/metrics')"
    interval: 5s
    start_period: 60s

x-worker: &worker
  <<: *service
  # A service's replicas share its volume. Each takes the first free folder, so data outlives `down`.
  command:
    - sh
    - -ec
    - |
      n=1
      until exec 9>"/var/lib/hetcdc/$$n.lock" && flock --nonblock 9; do n=$$((n + 1)); done
      exec hetcdc-worker --listen 0.0.0.0:7071 --metrics 0.0.0.0:9070 --name "$$POOL-$$n" --data-dir "/var/lib/hetcdc/$$n"
  env_file: [{path: s3.env, required: false}]
  depends_on:
    coordinator: {condition: service_healthy}

x-client: &client
  <<: *hetcdc
  profiles: [client]
  environment: *environment
  group_add: ["10001"] # reads the key under any --user
  tmpfs: []
  volumes: ["credentials:/etc/hetcdc/credentials:ro", /tmp]

services:
  # The only container that has the authority's key.
  credentials:
    <<: *hetcdc
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [BASE_IMAGE, EXTRAS, PACKAGES]
    network_mode: none
    working_dir: /etc/hetcdc
    command:
      - sh
      - -ec
      - |
        [ -e authority/ca.crt ] || hetcdc credentials init authority >/dev/null
        hetcdc credentials init credentials --authority authority --if-missing
        chmod g+r credentials/tls.key
    volumes: ["authority:/etc/hetcdc/authority", "credentials:/etc/hetcdc/credentials"]

  coordinator:
    <<: *service
    command: [hetcdc-coordinator, --listen, "0.0.0.0:7070", --metrics, "0.0.0.0:9070", --state-dir, /var/lib/hetcdc]
    environment: {<<: *environment, HETCDC_REPAIR_DELAY: "60"}
    volumes: ["credentials:/etc/hetcdc/credentials:ro", "coordinator:/var/lib/hetcdc"]
    ports: ["127.0.0.1:7070:7070"]
    depends_on:
      credentials: {condition: service_completed_successfully}

  worker:
    <<: *worker
    environment: {<<: *environment, POOL: small, HETCDC_CAPACITY: 2GB, HETCDC_MEMORY: 256MB}
    volumes: ["credentials:/etc/hetcdc/credentials:ro", "worker:/var/lib/hetcdc"]
    deploy: {replicas: 3}

  worker-large:
    <<: *worker
    environment: {<<: *environment, POOL: large, HETCDC_CAPACITY: 6GB, HETCDC_MEMORY: 768MB}
    volumes: ["credentials:/etc/hetcdc/credentials:ro", "worker-large:/var/lib/hetcdc"]
    deploy: {replicas: 1}

  client:
    <<: *client
    entrypoint: [hetcdc]
    command: [status]

  sort:
    <<: *client
    # A worker that multicast does not reach is served directly.
    command:
      - sh
      - -ec
      - |
        hetcdc gen dataset:example --size 100MB --file-sizes 30MB,5MB --values random --overwrite
        hetcdc sort dataset:example -o dataset:example-sorted --scheme coded --transport multicast --overwrite
        hetcdc validate dataset:example-sorted --against dataset:example

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./monitoring/prometheus-compose.yaml:/etc/prometheus/prometheus.yaml:ro,z
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro,z
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:13.3.1
    restart: unless-stopped
    env_file: [monitoring/grafana.env]
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/hetcdc.yaml:ro,z
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/hetcdc.yaml:ro,z
      - ./monitoring/dashboards:/etc/grafana/dashboards:ro,z
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  authority:
  credentials:
  coordinator:
  worker:
  worker-large:
  prometheus:
  grafana:
