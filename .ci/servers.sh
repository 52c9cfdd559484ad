# shellcheck shell=bash
# Throwaway servers on loopback, for the scripts that source this. They and $scratch go when the script ends.

scratch=$(mktemp -d)
redis_pid=
morsel_pid=

stop_servers() {
  local pid
  for pid in $morsel_pid $redis_pid; do
    kill "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf "$scratch"
}
trap stop_servers EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

fail() {
  echo "error: $*" >&2
  exit 1
}

# Usage: wait_for_log PID FILE TEXT
# Goes by the log because an answer on the port could come from someone else's server.
wait_for_log() {
  local tries
  for ((tries = 0; tries < 600; tries++)); do
    grep -qs "$3" "$2" && return
    kill -0 "$1" 2>/dev/null || return 1
    sleep 0.05
  done
  cat "$2" >&2
  fail "the server did not start within 30 s"
}

# Sets redis_port. Redis cannot choose a free port itself, so this tries a few.
start_redis() {
  for _ in {1..10}; do
    redis_port=$((20000 + RANDOM % 10000))
    redis-server --bind 127.0.0.1 --port "$redis_port" --dir "$scratch" --save '' >"$scratch/redis.log" 2>&1 &
    redis_pid=$!
    wait_for_log "$redis_pid" "$scratch/redis.log" 'Ready to accept' && return
  done
  cat "$scratch/redis.log" >&2
  fail "Redis did not start"
}

# Usage: start_morsel COMMAND...
# Sets morsel_port, or returns 1 if the command ends first.
start_morsel() {
  "$@" >"$scratch/morsel.log" 2>&1 &
  morsel_pid=$!
  wait_for_log "$morsel_pid" "$scratch/morsel.log" listening || return 1
  morsel_port=$(grep listening "$scratch/morsel.log" | grep -o '127\.0\.0\.1:[0-9]*' | sed -n '1s/.*://p')
}

via_morsel() {
  redis-cli -p "$morsel_port" "$@"
}

direct() {
  redis-cli -p "$redis_port" "$@"
}

# Usage: reads_back KEY FILE
reads_back() {
  # redis-cli ends a raw reply with a newline.
  cmp -s <(via_morsel --raw GET "$1") <(cat "$2" && echo)
}

# Prints how many strings Redis itself holds, and the length of the longest.
count_strings() {
  direct --raw EVAL "
    local count, longest = 0, 0
    for _, key in ipairs(redis.call('KEYS', '*')) do
      if redis.call('TYPE', key).ok == 'string' then
        count, longest = count + 1, math.max(longest, redis.call('STRLEN', key))
      end
    end
    return count .. ' ' .. longest" 0
}
