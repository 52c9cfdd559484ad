# morsel in front of a Redis, on 127.0.0.1:6380:
#
#   REDIS_PASSWORD=letters-and-digits docker compose -f config/compose.yml up --build
#
# Add your application as a service that depends on morsel, with the URL redis://:${REDIS_PASSWORD}@morsel:6380.
name: morsel

services:
  redis:
    image: redis:8
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?choose a password for Redis}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
    volumes: ["data:/data"]

  morsel:
    build: ..
    environment:
      MORSEL__UPSTREAM__URL: redis://:${REDIS_PASSWORD}@redis:6379
      MORSEL__ADMIN__LISTEN: 0.0.0.0:9380
    ports: ["127.0.0.1:6380:6380", "127.0.0.1:9380:9380"]
    depends_on:
      redis: { condition: service_healthy }
    # More than server.shutdown_timeout.
    stop_grace_period: 15s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

volumes:
  data:
