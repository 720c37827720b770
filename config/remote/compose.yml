# The far end of a link. See docs/remote.md.
#   PUBLIC_HOST=far.example docker compose -f config/remote/compose.yml up
name: steadfast-remote

services:
  remote:
    build: ../..
    image: steadfast
    pull_policy: build
    command: [remote, --host, "${PUBLIC_HOST:?set it to this server's name or public address}"]
    restart: unless-stopped
    ports: ["8485:8485"]
    volumes: ["identity:/var/lib/steadfast"]
    # The image's check is for `serve`. A far end tells a caller without the secret nothing.
    healthcheck:
      disable: true
    # Longer than the `drain` setting, so that running answers finish.
    stop_grace_period: 70s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  identity:
