# Three proxies, and a Redis that only they can reach. Put your upstreams in headway.yaml, beside this file.
#   export HEADWAY_ADMIN_TOKEN=$(openssl rand -hex 24) HEADWAY_SECRET=$(openssl rand -hex 24)
#   docker compose -f config/deploy/compose.yaml up --detach --build
#   docker compose -f config/deploy/compose.yaml port headway 8787
name: headway

services:
  headway:
    image: headway
    build: ../..
    deploy:
      replicas: 3
    environment:
      HEADWAY_CONFIG: /etc/headway/headway.yaml
      HEADWAY_ADMIN: 0.0.0.0:8788
      HEADWAY_ADMIN_TOKEN: ${HEADWAY_ADMIN_TOKEN:?set it to a long random text}
      HEADWAY_SECRET: ${HEADWAY_SECRET:?set it to a long random text}
      HEADWAY_STORE: redis://redis:6379/0
    volumes:
      - .:/etc/headway:ro # The folder, since a mounted file would not follow an editor that replaces it.
    ports: # Each replica takes one of each range. Containers on the default network use headway:8787.
      - 127.0.0.1:8700-8709:8787
      - 127.0.0.1:8800-8809:8788
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s # Longer than shutdown.drain.
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    volumes:
      - runs:/data
    networks: [store] # An agent that could reach Redis could lift its own halt.
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

networks:
  store:
    internal: true

volumes:
  runs:
