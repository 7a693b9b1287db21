#include "daemon/options.h"

#include "base/text.h"
#include "daemon/api/api.h"

#include <ctype.h>
#include <getopt.h>

#define MAXIMUM_MEMORY (1024 * GIB)
#define MAXIMUM_SECONDS 86400

const char options_help[] =
    "Usage: h5writerd --store FILE [OPTION]...\n"
    "  or:  h5writerd --root FOLDER [OPTION]...\n"
    "Owns one HDF5 file, takes chunks from producers, and commits each durably. With\n"
    "--root, it serves every HDF5 file under a folder, as a store of chunks or to\n"
    "h5py programs. The address of one is then like tcp://HOST:PORT/run1/logits.h5.\n"
    "\n"
    "  --store FILE          the HDF5 file, created or recovered as need be\n"
    "  --root FOLDER         serve the HDF5 files under FOLDER, each while it is used\n"
    "  --listen ADDRESS      also listen on unix:///PATH, tcp://HOST:PORT or\n"
    "                        tls://HOST:PORT; repeatable; port 0 picks a free one\n"
    "  --token-file FILE     the secret that TCP and TLS clients must know\n"
    "  --tls-cert FILE       the certificate chain for tls://, in PEM format\n"
    "  --tls-key FILE        its private key\n"
    "  --memory SIZE         for array bytes on their way to the disk (64M)\n"
    "  --metrics HOST:PORT   serve Prometheus metrics at /metrics, without a token\n"
    "  --greeting-timeout S  seconds for a new connection to authenticate (5)\n"
    "  --peer-timeout S      seconds until a silent client loses its claims, and an\n"
    "                        unreachable one its connection (30)\n"
    "  --no-create           refuse to start if the store does not exist\n"
    "  --overwrite           make a new store if FILE is anything but a sound store,\n"
    "                        which destroys what it holds; a sound store is kept\n"
    "  --repair              rebuild a damaged header from the manifest\n"
    "  --private             log to the runtime folder, and stop with the last client\n"
    "  --help, --version\n"
    "\n"
    "Once it serves, it prints 'ready' and its addresses. SIGTERM, SIGINT and SIGHUP\n"
    "stop it cleanly. Exit status: 0 stopped, 1 refused, 2 wrong usage, 3 no store or\n"
    "another process owns it, 4 the store is damaged, 5 storage failure.\n";

static const struct option known[] = {
    {"store", required_argument, NULL, 's'},
    {"root", required_argument, NULL, 'R'},
    {"listen", required_argument, NULL, 'l'},
    {"token-file", required_argument, NULL, 't'},
    {"tls-cert", required_argument, NULL, 'c'},
    {"tls-key", required_argument, NULL, 'k'},
    {"memory", required_argument, NULL, 'm'},
    {"metrics", required_argument, NULL, 'M'},
    {"greeting-timeout", required_argument, NULL, 'g'},
    {"peer-timeout", required_argument, NULL, 'p'},
    {"no-create", no_argument, NULL, 'n'},
    {"overwrite", no_argument, NULL, 'o'},
    {"repair", no_argument, NULL, 'r'},
    {"private", no_argument, NULL, 'P'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

/* K, M, G and T are powers of 1024, alone or with B or iB, in either case. */
static int parse_memory(const char *text, uint64_t *bytes, struct error *err)
{
    static const char prefixes[] = "KMGT";
    char *unit = NULL;
    double size = strtod(text, &unit);
    unit += strspn(unit, " ");
    const char *prefix = *unit != '\0' ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix != NULL) {
        size *= (double)(KIB << (10 * (prefix - prefixes)));
        unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
    }
    if ((*unit != '\0' && strcasecmp(unit, "B") != 0) ||
        !(size >= (double)MINIMUM_MEMORY && size <= (double)MAXIMUM_MEMORY))
        return error_set(err, ERROR_USAGE,
                         "--memory needs a size from %s to %s, such as 256M or 4GiB, not '%s'",
                         text_size(MINIMUM_MEMORY).text, text_size(MAXIMUM_MEMORY).text, text);
    *bytes = (uint64_t)size;
    return 0;
}

static int parse_seconds(const char *option, const char *text, double *seconds, struct error *err)
{
    char *unit = NULL;
    *seconds = strtod(text, &unit);
    if ((*unit != '\0' && strcmp(unit, "s") != 0) || !(*seconds > 0 && *seconds <= MAXIMUM_SECONDS))
        return error_set(err, ERROR_USAGE, "%s needs seconds, above 0 and up to %d, not '%s'",
                         option, MAXIMUM_SECONDS, text);
    return 0;
}

static int parse_listen(const char *text, struct server_options *server, struct error *err)
{
    struct address address;
    if (address_parse(text, &address, err) != 0)
        return error_wrap(err, "--listen");
    vec_push(&server->listen, address);
    return 0;
}

static int take_option(int option, const char *value, struct options *options, struct error *err)
{
    struct server_options *server = &options->server;
    switch (option) {
    case 's':
        if (options->store != NULL)
            return error_set(err, ERROR_USAGE, "a daemon serves one --store. Start one for each");
        options->store = value;
        return 0;
    case 'R':
        if (options->root != NULL)
            return error_set(err, ERROR_USAGE, "a daemon serves one --root. Start one for each");
        options->root = value;
        return 0;
    case 'l':
        return parse_listen(value, server, err);
    case 't':
        server->token_file = value;
        return 0;
    case 'c':
        server->tls_cert = value;
        return 0;
    case 'k':
        server->tls_key = value;
        return 0;
    case 'm':
        return parse_memory(value, &server->memory, err);
    case 'M':
        address_clear(&server->metrics);
        if (address_parse_host_port(value, &server->metrics, err) != 0)
            return error_wrap(err, "--metrics");
        return 0;
    case 'g':
        return parse_seconds("--greeting-timeout", value, &server->greeting_timeout, err);
    case 'p':
        return parse_seconds("--peer-timeout", value, &server->peer_timeout, err);
    default:
        options->no_create |= option == 'n';
        options->overwrite |= option == 'o';
        options->repair |= option == 'r';
        server->private |= option == 'P';
        options->help |= option == 'h';
        options->version |= option == 'V';
        return 0;
    }
}

/* Only the name: the rest could be a token that was meant for another program's option. */
static int refuse_word(const char *word, const char *why, struct error *err)
{
    return error_set(err, ERROR_USAGE, "%.*s %s. See h5writerd --help", (int)strcspn(word, "="),
                     word, why);
}

int options_parse(int argc, char **argv, struct options *options, struct error *err)
{
    *options = (struct options){.server = {.memory = DEFAULT_MEMORY,
                                           .greeting_timeout = DEFAULT_GREETING_TIMEOUT,
                                           .peer_timeout = DEFAULT_PEER_TIMEOUT}};
    for (int at = optind, option = 0; (option = getopt_long(argc, argv, "+:h", known, NULL)) != -1;
         at = optind) {
        if (option == '?' || option == ':')
            return refuse_word(argv[at], option == '?' ? "is not an option" : "needs a value", err);
        if (take_option(option, optarg, options, err) != 0)
            return -1;
    }
    if (options->help || options->version)
        return 0;
    if (optind < argc)
        return refuse_word(argv[optind], "is not an option; the file goes after --store", err);
    if (options->store == NULL && options->root == NULL)
        return refuse_word("--store FILE", "is required, or else --root FOLDER", err);
    if (options->root != NULL &&
        (options->store != NULL || options->no_create || options->overwrite || options->repair))
        return error_set(err, ERROR_USAGE,
                         "--root goes with none of --store, --no-create, --overwrite and --repair");
    /* A private daemon lets its clients reach any file that its user can. */
    if (options->root != NULL && options->server.private && options->server.listen.count > 0)
        return error_set(err, ERROR_USAGE, "--root with --private takes no --listen");
    if (options->overwrite && (options->no_create || options->repair))
        return error_set(err, ERROR_USAGE,
                         "--overwrite goes with neither --no-create nor --repair");
    if ((options->server.tls_cert == NULL) != (options->server.tls_key == NULL))
        return error_set(err, ERROR_USAGE, "--tls-cert and --tls-key go together");
    return 0;
}

void options_clear(struct options *options)
{
    vec_foreach (address, &options->server.listen)
        address_clear(address);
    vec_free(&options->server.listen);
    address_clear(&options->server.metrics);
}
