# One gateway on one machine, which gets its own certificate. Its settings go in a file `.env` beside this
# one: see docs/container.md.
name: broker

services:
  gateway:
    image: ${BROKER_IMAGE:-localhost/broker-gateway}
    command: [serve, "--listen=0.0.0.0:8443", --acme]
    env_file: .env
    environment:
      BROKER_PUBLIC_URL: ${BROKER_PUBLIC_URL:?put it in .env, as in BROKER_PUBLIC_URL=https://mcp.example.com}
    ports: ["443:8443"]
    # The database and the certificate.
    volumes: ["data:/home/nonroot"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # The 25 s of --drain-timeout, and then writing the audit trail.
    stop_grace_period: 35s

volumes:
  data:
