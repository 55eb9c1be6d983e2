#!/bin/sh
# placement.sh RANKS COMMAND...: measures where each GPU is fastest, and starts the ranks there.
set -e
ranks=$1
shift
gpudyno affinity -o affinity.conf
${MPIEXEC:-mpiexec} -n "$ranks" gpudyno bind -v --affinity affinity.conf -- "$@"
