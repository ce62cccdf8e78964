/* One message over a UCX endpoint that is connected by address. Usage: ucx_greeting [SERVER] */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

static ucp_worker_h worker;
static ucp_conn_request_h connection_request;

static void require(ucs_status_t status, const char *what)
{
	if (status == UCS_OK)
		return;
	(void)fprintf(stderr, "%s: %s\n", what, ucs_status_string(status));
	exit(1);
}

static ucs_status_t await(ucs_status_ptr_t request)
{
	if (!UCS_PTR_IS_PTR(request))
		return UCS_PTR_STATUS(request);
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(worker);

	ucs_status_t status = ucp_request_check_status(request);

	ucp_request_free(request);
	return status;
}

static void on_request(ucp_conn_request_h request, void *unused)
{
	connection_request = request;
}

/* Whoever closes second finds the other gone. */
static void on_error(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
}

static void greet(ucp_ep_params_t *parameters)
{
	const ucp_request_param_t plain = { 0 };
	char text[8] = "hello";
	ucp_ep_h endpoint;

	parameters->field_mask |=
		UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
	parameters->err_mode = UCP_ERR_HANDLING_MODE_PEER;
	parameters->err_handler.cb = on_error;
	require(ucp_ep_create(worker, parameters, &endpoint), "connecting");
	if (connection_request) {
		text[0] = '\0';
		require(await(ucp_tag_recv_nbx(worker, text, sizeof(text), 0, 0, &plain)),
		        "receiving");
		puts(text);
	} else {
		require(await(ucp_tag_send_sync_nbx(endpoint, text, sizeof(text), 0, &plain)),
		        "sending");
	}
	await(ucp_ep_close_nbx(endpoint, &plain));
}

static void serve(ucs_sock_addr_t address)
{
	ucp_listener_params_t parameters = {
		.field_mask =
			UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
		.sockaddr = address,
		.conn_handler.cb = on_request,
	};
	ucp_listener_h listener;

	require(ucp_listener_create(worker, &parameters, &listener), "listening");
	while (!connection_request)
		ucp_worker_progress(worker);
	greet(&(ucp_ep_params_t){ .field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
	                          .conn_request = connection_request });
	ucp_listener_destroy(listener);
}

int main(int argc, char **argv)
{
	struct sockaddr_in ip = { .sin_family = AF_INET, .sin_port = htons(13337) };
	ucs_sock_addr_t address = { (struct sockaddr *)&ip, sizeof(ip) };
	ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES,
		                  .features = UCP_FEATURE_TAG };
	ucp_context_h context;

	require(ucp_init(&features, NULL, &context), "starting");
	require(ucp_worker_create(context, &(ucp_worker_params_t){ 0 }, &worker), "starting");
	if (argc > 1 && inet_pton(AF_INET, argv[1], &ip.sin_addr) == 1)
		greet(&(ucp_ep_params_t){ .field_mask = UCP_EP_PARAM_FIELD_FLAGS |
		                                        UCP_EP_PARAM_FIELD_SOCK_ADDR,
		                          .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
		                          .sockaddr = address });
	else
		serve(address);
	ucp_worker_destroy(worker);
	ucp_cleanup(context);
	return 0;
}
