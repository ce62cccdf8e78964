# shellcheck shell=bash disable=SC2034 # for the files that source this
# Open MPI makes no QP on one host unless its transport is forced.

# UCX 1.22's strong fence reads with an invalid key, which only mlx5's direct verbs replace.
# Older versions know neither the fence nor the variable.
export UCX_FENCE_MODE=weak UCX_WARN_UNUSED_ENV_VARS=n

mpirun=(mpirun --oversubscribe --bind-to none)
over_ucx=(--mca btl self --mca pml ucx --mca osc ucx --mca pml_ucx_tls any
	--mca pml_ucx_devices any -x 'UCX_TLS=rc_verbs,ud_verbs,self')
over_libfabric=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm'
	--mca osc '^ucx,sm')

# Open MPI 5 has no windows over messages, so there they go through its own shared memory.
# It also links UCX, whose hook on sbrk() hides heap trims from libfabric's registration cache.
if [[ -n ${TEST_RDMA_CORE-} ]]; then
	over_libfabric+=(--mca btl 'self,sm' -x UCX_MEM_EVENTS=no)
else
	over_libfabric+=(--mca btl self)
fi
