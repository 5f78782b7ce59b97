# The pbsdsh command, in shell because a job's owner may be able to run no Python. The mom has set `job`
# to the job's directory. This hands its arguments to the mom, and prints what comes back (see caller.py).

PATH=/usr/bin:/bin
umask 077

give_up() {
    printf 'pbsdsh: %s\n' "$1" >&2
    exit 255
}

call=$(mktemp -d "$job/tmp/.pbsdsh.XXXXXXXXXX") && cd "$call" && mkfifo stdout stderr control &&
    for word; do printf '%s\0' "$word"; done >arguments ||
    give_up "cannot write in $job/tmp; only the job's owner can use its pbsdsh, and only while it runs"

# Holding both ends of a pipe keeps an open from waiting, and keeps the ring for a mom that is away.
exec 3<>"$job/bell" 7<>stdout 4<stdout 8<>stderr 5<stderr 9<>control 6<control
echo "${call##*.}" >&3
timeout --foreground 60 head -c1 <&6 >/dev/null
answered=$?
exec 3>&- 7>&- 8>&- 9>&-
cd / && rm -rf "$call"
[ "$answered" = 0 ] || give_up "this node's mom has not answered for 60 s"

cat <&4 4<&- 5<&- 6<&- &
stdout=$!
cat <&5 >&2 4<&- 5<&- 6<&- &
stderr=$!
exec 4<&- 5<&-

while read -r verb rest <&6; do
    case $verb in
    say) printf '%s\n' "$rest" >&2 ;;
    leave) exit "$rest" ;;
    exit) wait "$stdout" && wait "$stderr" && exit "$rest" || exit ;;
    esac
done
wait
give_up "this node's mom has stopped, so the tasks are lost"
