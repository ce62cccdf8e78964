/* Carries out the `shadownic inject`, `heal` and `status` of a guest. */
#pragma once

/*
 * The request is an id and the arguments, with tabs between them. The answer goes to the socket, in
 * the lines that guest/shadownic reads.
 */
void request_answer(char *request, int socket);
