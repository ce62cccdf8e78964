# shellcheck shell=bash disable=SC2034 # for the files that source this
# Open MPI makes no QP on one host unless its transport is forced.

mpirun=(mpirun --oversubscribe --bind-to none --mca btl self)
over_ucx=(--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any
	-x 'UCX_TLS=rc_verbs,ud_verbs,self')
over_libfabric=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm'
	--mca osc '^ucx,sm')
