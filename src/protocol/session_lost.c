/*
 * Servers word it in many ways, and an ordinary error may quote the client. So
 * a message counts only if its first clause that says anything is about the
 * session, in words that are all known here, and says that it is no more.
 */

#include "protocol/revision.h"

#define UNINITIALIZED "bad request: server not initialized"
#define JAVA_TRANSPORT "\"io.modelcontextprotocol.server.transport."

#define is_usual(status) ((status) == 400 || (status) == 401 || (status) == 404)

#define is_letter(c) (((c) | 0x20) >= 'a' && ((c) | 0x20) <= 'z')
#define is_digit(c) ((c) >= '0' && (c) <= '9')
#define is_among(c, list) (memchr(list, c, sizeof(list) - 1) != NULL)

/* What a word can be. */
#define GENERIC 0x001   /* a part of "Bad Request" and the like */
#define FILLER 0x002    /* it changes nothing */
#define SESSION 0x004   /* the subject */
#define GONE 0x008      /* true of a lost session */
#define THERE 0x010     /* true of a live one */
#define NOT 0x020       /* turns those two round */
#define JOINT 0x040     /* what follows it is another matter */
#define ID 0x080        /* "id" */
#define FOUND 0x100     /* "found" */
#define LOGIN 0x200     /* "unauthorized" */
#define TOPIC 0x400     /* another thing that can be unknown */
#define OF 0x800        /* makes the session a mere circumstance of that */
#define STRANGER 0x1000 /* none of these */

static const struct {
    ngx_uint_t  role;  /* of the words */
    const char *words; /* each between spaces */
} vocabulary[] = {
    {GENERIC, " bad request not found unauthorized error invalid mcp http gone "
              "failed to process handle transport server internal "},
    {FILLER, " the a an this that your mcp id is was has have been be being "
             "could can cannot does doesn isn wasn couldn may longer already "
             "provided given specified requested supplied missing header "
             "transport out it either or and for with "},
    {SESSION, " session sessionid "},
    {GONE, " unknown invalid expired terminated closed closing gone deleted "
           "ended evicted stale lost unrecognized unrecognised timed inactive "
           "nonexistent revoked destroyed "},
    {THERE, " found find exist exists valid active such known recognized "
            "recognised available alive "},
    {NOT, " no not t cannot "},
    {JOINT, " or and for on in with please after due by because so to "},
    {TOPIC, " request server "},
    {OF, " for with in on "},
    {ID, " id sessionid "},
    {FOUND, " found "},
    {LOGIN, " unauthorized "}};

/* Where JSON keeps the message; the first that says anything decides. */
static const char *const paths[] = {"error.message",
                                    "error",
                                    "message",
                                    "detail",
                                    "detail.message",
                                    "error_description",
                                    "error.detail",
                                    "error.data",
                                    "error.data.details",
                                    "error.data.message",
                                    "title",
                                    "msg",
                                    "reason",
                                    NULL};

typedef enum {
    SAYS_NOTHING = 0,
    SAYS_LOST,
    SAYS_OTHER
} verdict_e;

typedef struct {
    ngx_uint_t seen;    /* the roles of its words so far */
    ngx_flag_t generic; /* all of them are GENERIC */
    ngx_flag_t over;    /* the rest of it does not count */
} clause_t;

static ngx_uint_t
roles_of(const u_char *word, size_t len)
{
    char       key[16];
    size_t     i;
    ngx_uint_t roles = 0;

    if (len > sizeof(key) - 3) {
        return STRANGER;
    }

    for (i = 0; i < len; i++) {
        key[i + 1] = (char) (word[i] | 0x20);
    }

    key[0] = key[len + 1] = ' ';
    key[len + 2] = '\0';

    for (i = 0; i < sizeof(vocabulary) / sizeof(vocabulary[0]); i++) {
        roles |= strstr(vocabulary[i].words, key) ? vocabulary[i].role : 0;
    }

    return roles ? roles : STRANGER;
}

static ngx_flag_t
clause_is_lost(const clause_t *clause)
{
    return (clause->seen & (SESSION | STRANGER)) == SESSION
           && (clause->seen & (clause->seen & NOT ? THERE : GONE));
}

static void
add_word(clause_t *clause, ngx_uint_t roles)
{
    clause->over |= (roles & JOINT) && clause_is_lost(clause);

    if (clause->over) {
        return;
    }

    /* "Unknown request for this session", "Session request timed out" */
    if ((roles & ~OF) == JOINT
        || (clause->seen & SESSION
                ? roles & TOPIC
                : (roles & OF) && (clause->seen & (TOPIC | ID))))
    {
        roles |= STRANGER;
    }

    clause->generic &= (roles & GENERIC) != 0;
    clause->seen |= roles;
}

/* The text between two spaces: an id, a number, or words. */
static void
add_words(clause_t *clause, u_char *p, u_char *last)
{
    u_char *end = p;

    while (end < last && !is_digit(*end)) {
        end++;
    }

    if (p < last && (end < last || is_among(*p, "'\"`\\<["))) {
        add_word(clause, clause->seen & SESSION      ? FILLER
                         : is_digit(*p) || *p == '-' ? GENERIC
                                                     : STRANGER);
        return;
    }

    for (/* void */; p < last; p = end + (end < last)) {
        for (end = p; end < last && (is_letter(*end) || *end >= 0x80); end++) {
            /* void */
        }

        if (end > p) {
            add_word(clause, roles_of(p, end - p));
        }
    }
}

/* In JSON, a line's end is an escape. */
static ngx_flag_t
ends_clause(const u_char *p, const u_char *last)
{
    return is_among(*p, "\r\n.,:;!(")
           || (*p == '\\' && p + 1 < last && is_among(p[1], "rnRN"));
}

static verdict_e
read_message(ngx_uint_t status, ngx_str_t message)
{
    u_char    *word = message.data, *p, *last = message.data + message.len;
    clause_t   clause = {.generic = 1};
    ngx_uint_t before = 0;

    for (p = word; /* void */; p++) {
        if (p < last && *p != ' ' && *p != '\t' && !ends_clause(p, last)) {
            continue;
        }

        add_words(&clause, word, p);

        if (p == last || ends_clause(p, last)) {
            if (!clause.generic || p == last) {
                break;
            }

            before |= clause.seen;
            clause.seen = 0;
            p += *p == '\\';
        }

        word = p + 1;
    }

    /* a 401 about a "session" is usually about a login */

    if (clause_is_lost(&clause)
        && (status != 401
            || ((before & LOGIN) && (clause.seen & NOT)
                && (clause.seen & (FOUND | ID)))))
    {
        return SAYS_LOST;
    }

    /* a fresh transport of the TypeScript SDK says this of any session */

    if (status == 400 && ngx_mcp_str_skip(&message, UNINITIALIZED)) {
        return SAYS_LOST;
    }

    return clause.generic ? SAYS_NOTHING : SAYS_OTHER;
}

/* No known word has a character that an encoder escapes, so none is decoded. */
static verdict_e
read_value(ngx_uint_t status, ngx_str_t value)
{
    if (value.len < 2 || *value.data != '"') {
        return SAYS_NOTHING;
    }

    return read_message(status, (ngx_str_t){value.len - 2, value.data + 1});
}

static ngx_flag_t
object_is_lost(ngx_uint_t status, const ngx_str_t *body)
{
    static const char *const id[] = {"id", NULL};
    static const char *const trace[] = {"stackTrace", NULL};

    ngx_str_t  code, value, frames, frame = ngx_null_string;
    ngx_uint_t i;
    verdict_e  verdict = SAYS_NOTHING;
    ngx_flag_t has_id = ngx_mcp_json_seek(body, id, &value) != NGX_DECLINED;

    (void) ngx_mcp_json_find(body, "error.code", &code);

    /*
     * These may begin with a name or an argument that the client chose. An
     * error with no id is the transport's, which has read neither.
     */

    if ((ngx_mcp_str_is(&code, "-32601") && (status != 404 || has_id))
        || (ngx_mcp_str_is(&code, "-32602") && status != 404 && has_id))
    {
        return 0;
    }

    /* its server has been replaced by one that has no sessions */

    if (status == 400 && ngx_mcp_revision_ends_sessions(body)) {
        return 1;
    }

    /* the SDKs' code for it, which some servers use for other things too */

    if (status == 404 && ngx_mcp_str_is(&code, "-32001")
        && ngx_mcp_json_find(body, "error.message", &value) == NGX_OK
        && ngx_mcp_str_has(&value, "session"))
    {
        return 1;
    }

    for (i = 0; paths[i] && verdict == SAYS_NOTHING; i++) {
        (void) ngx_mcp_json_find(body, paths[i], &value);
        verdict = read_value(status, value);
    }

    if (verdict != SAYS_NOTHING) {
        return verdict == SAYS_LOST;
    }

    /*
     * The Java SDK serialises an exception, whose stack trace usually pushes
     * the message beyond the bytes examined. Its transports send an exception
     * with a 404 only for an unknown session, so the first frame is enough.
     */

    return status == 404
           && ngx_mcp_json_seek(body, trace, &frames) != NGX_DECLINED
           && ngx_mcp_json_next(&frames, &frame) == NGX_OK
           && ngx_mcp_json_member(&frame, "className", &value) == NGX_OK
           && ngx_mcp_str_begins(&value, JAVA_TRANSPORT);
}

/* Whether one of the patterns for this status matches; with no body, any. */
static ngx_flag_t
patterns_match(ngx_array_t *patterns, ngx_uint_t status, ngx_str_t *body)
{
    ngx_uint_t              i;
    ngx_mcp_lost_pattern_t *pattern;

    /* ngx_regex_exec_array() would write the body into the log on a failure */

    for (i = 0; patterns && i < patterns->nelts; i++) {
        pattern = (ngx_mcp_lost_pattern_t *) patterns->elts + i;

        if ((pattern->status ? pattern->status == status : is_usual(status))
            && (body == NULL
                || ngx_regex_exec(pattern->regex, body, NULL, 0) >= 0))
        {
            return 1;
        }
    }

    return 0;
}

ngx_flag_t
ngx_mcp_may_be_lost(ngx_uint_t status, ngx_array_t *patterns)
{
    return is_usual(status) || patterns_match(patterns, status, NULL);
}

ngx_flag_t
ngx_mcp_session_is_lost(ngx_uint_t status, ngx_flag_t deleting,
                        const ngx_str_t *body, ngx_array_t *patterns)
{
    static const char *const work[] = {"result", "method", "params", NULL};

    u_char    first;
    ngx_str_t rest;
    ngx_str_t head = {ngx_min(body->len, NGX_MCP_MAX_ERROR_BODY), body->data};
    ngx_str_t element = ngx_null_string;

    /* something may have run: a result, a notification or a batch */

    if (status / 100 == 2
        && (ngx_mcp_json_first(body) == '['
            || ngx_mcp_rpc_kind(body) == NGX_MCP_RPC_RESULT
            || ngx_mcp_json_seek(body, work, &rest) != NGX_DECLINED))
    {
        return 0;
    }

    if (head.len == 0) {
        ngx_str_set(&head, "");
    }

    if (patterns_match(patterns, status, &head)) {
        return 1;
    }

    if (!is_usual(status) || head.len == 0) {
        return status == 404 && deleting;
    }

    first = ngx_mcp_json_first(&head);

    if (first == '[' && ngx_mcp_json_next(&head, &element) == NGX_OK) {
        return object_is_lost(status, &element);
    }

    if (first == '{') {
        return object_is_lost(status, &head);
    }

    return (*head.data == '"' ? read_value(status, head)
                              : read_message(status, head))
           == SAYS_LOST;
}
