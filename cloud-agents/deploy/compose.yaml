# The autopilot with both agents, on one machine. From the repository's root:
#   make stage && docker compose --file cloud-agents/deploy/compose.yaml up --build --detach
name: cloud-agents

services:
  autopilot:
    build:
      context: ../coder
      args:
        EXTRAS: coder,reviewer
    command: [cloud-agents, serve, autopilot, --host, 0.0.0.0, --port, "8080"]
    env_file: ${CLOUD_AGENTS_ENV_FILE:-${XDG_CONFIG_HOME:-${HOME}/.config}/cloud-agents/settings.env}
    environment:
      SANDBOX: required
    ports:
      - 127.0.0.1:8080:8080 # for a proxy that adds TLS
    volumes:
      - home:/home/agent # the database and the cache
    restart: unless-stopped
    stop_grace_period: 30s
    mem_limit: 8g
    pids_limit: 4096
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # bubblewrap makes namespaces and mounts /proc, which Docker's defaults forbid.
      # Without these three, the sandbox is Landlock.
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8080/health")
      interval: 30s
      start_period: 30s

volumes:
  home:
