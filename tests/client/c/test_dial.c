/* Telling a TCP peer that has no room from one that has vanished. */
#include "base/clock.h"
#include "client/c/dial.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

#define SILENCE 0.1
#define PATIENCE 60

struct pair {
    int client, peer;
};

static struct pair connect_on_loopback(void)
{
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&name, sizeof name), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&name, &(socklen_t){sizeof name}), 0);
    struct address address = {ADDRESS_TCP, (char[]){"127.0.0.1"}, ntohs(name.sin_port)};
    struct pair pair = {0};
    assert_int_equal(dial_socket(&address, PATIENCE, &pair.client, &(struct error){0}), 0);
    pair.peer = accept(listener, NULL, NULL);
    close(listener);
    return pair;
}

static void fill(int fd)
{
    static const char bytes[64 * KIB];
    while (clock_poll(fd, POLLOUT, 0.3) != 0)
        assert_true(send(fd, bytes, sizeof bytes, 0) > 0);
}

static void vanish_and_be_noticed(struct pair pair)
{
    int lowest_ttl = 255; /* no packet has that, so the peer drops them all */
    assert_int_equal(setsockopt(pair.peer, IPPROTO_IP, IP_MINTTL, &lowest_ttl, sizeof(int)), 0);
    (void)send(pair.client, "x", 1, 0);
    for (double began = clock_now(); !dial_has_vanished(pair.client, SILENCE); clock_pause(0.05))
        assert_true(clock_now() - began < PATIENCE);
    assert_false(dial_has_vanished(pair.client, 2 * PATIENCE));
    close(pair.client);
    close(pair.peer);
}

static void test_a_peer_without_room_is_waited_for_until_it_vanishes(void **state)
{
    (void)state;
    struct pair pair = connect_on_loopback();
    int kernels_limit = -1;
    (void)getsockopt(pair.client, IPPROTO_TCP, TCP_USER_TIMEOUT, &kernels_limit,
                     &(socklen_t){sizeof kernels_limit});
    assert_int_equal(kernels_limit, 0);
    fill(pair.client);
    for (int look = 0; look < 10; look++) {
        assert_false(dial_has_vanished(pair.client, SILENCE));
        clock_pause(SILENCE / 2);
    }
    vanish_and_be_noticed(pair);
}

static void test_a_peer_that_vanishes_with_bytes_in_flight_is_noticed(void **state)
{
    (void)state;
    vanish_and_be_noticed(connect_on_loopback());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_peer_without_room_is_waited_for_until_it_vanishes),
        cmocka_unit_test(test_a_peer_that_vanishes_with_bytes_in_flight_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
