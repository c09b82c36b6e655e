/* Bytes on the wire, from JSON up to the chain of message filters. */

#ifndef NGX_MCP_PROTOCOL_PROTOCOL_H
#define NGX_MCP_PROTOCOL_PROTOCOL_H

#include "core/core.h"

/*
 * json.c: finds values in JSON text as spans of the original bytes, so that an
 * id is echoed exactly and a rewrite leaves the rest of a message as it was.
 * jansson validates, decodes and encodes. The names to look for are printable
 * ASCII with no quote or backslash; the text may spell them with escapes.
 */

/* jansson takes up to 250 bytes for a value that is written in 3. */
#define NGX_MCP_JSON_MAX_VALUES 250000

/* The first byte after white space (and a byte order mark), or 0. */
u_char ngx_mcp_json_first(const ngx_str_t *text);

/*
 * Finds the value at a dotted path of member names, "params._meta.x". It reads
 * no further than that value, so the text may be cut off behind it, and does
 * not allocate. NGX_OK, or NGX_DECLINED with an empty "value". A number that
 * touches the end may be cut, and is not found.
 */
ngx_int_t ngx_mcp_json_find(const ngx_str_t *text, const char *path,
                            ngx_str_t *value);

/* The same for one member of an object, whose name may contain dots. */
ngx_int_t ngx_mcp_json_member(const ngx_str_t *object, const char *name,
                              ngx_str_t *value);

/*
 * Finds the first member of an object that has one of "names", a list that ends
 * with NULL, without reading its value: "rest" runs from there to the end of
 * the text. A member that is null counts as absent. Returns the index of the
 * name, or NGX_DECLINED.
 */
ngx_int_t ngx_mcp_json_seek(const ngx_str_t *object, const char *const *names,
                            ngx_str_t *rest);

/*
 * Whether the text is one object or array in which every parser sees the same
 * strings and brackets: it has no comment, no other quotes and nothing behind
 * it. Values are not validated.
 */
ngx_flag_t ngx_mcp_json_framed(const ngx_str_t *text);

/*
 * Finds a member in such a text; "value" is empty if there is none, or "object"
 * is no object. False if the name stands twice, or if there is one that a
 * parser could take for it by ignoring case, "_" and "-".
 */
ngx_flag_t ngx_mcp_json_only(const ngx_str_t *object, const char *name,
                             ngx_str_t *value);

/*
 * Whether any bytes hold this word in a spelling that a parser could take for
 * it, also in UTF-16 or 32. It is in lower case, and its first letter has no
 * look-alike and does not occur again.
 */
ngx_flag_t ngx_mcp_json_mentions(const ngx_str_t *text, const char *word);

/* Whether a value that was found is this string, however it is escaped. */
ngx_flag_t ngx_mcp_json_is(const ngx_str_t *value, const char *name);

/*
 * Steps through an array. "element" starts as a null string.
 * NGX_OK, or NGX_DONE at the end or at text that is not an array.
 */
ngx_int_t ngx_mcp_json_next(const ngx_str_t *array, ngx_str_t *element);

/* value.c: validates, decodes and encodes values, through jansson. */

/*
 * Decodes a string value; "text" points into "value" if it has no escapes.
 * Half a surrogate pair becomes U+FFFD. NGX_DECLINED, with an empty "text", if
 * it is not a string.
 */
ngx_int_t ngx_mcp_json_string(ngx_pool_t *pool, const ngx_str_t *value,
                              ngx_str_t *text);

/* Makes '?' of each byte that is not valid UTF-8. True if there was one. */
ngx_flag_t ngx_mcp_utf8_mend(u_char *p, size_t size);

/* Encodes any bytes as a string value; invalid UTF-8 becomes '?'. */
ngx_int_t ngx_mcp_json_quote(ngx_pool_t *pool, const ngx_str_t *text,
                             ngx_str_t *value);

/*
 * Whether the text is one valid JSON object in which no key is repeated, with
 * at most 2048 levels and NGX_MCP_JSON_MAX_VALUES commas and opening brackets.
 */
ngx_flag_t ngx_mcp_json_strict(const ngx_str_t *text);

/* Whether a value is a valid JSON string or number. */
ngx_flag_t ngx_mcp_json_scalar(const ngx_str_t *value);

/* splice.c: rewrites parts of a JSON text, and leaves the rest as it was. */

typedef struct {
    ngx_str_t span; /* lies within the text; empty for an insertion */
    ngx_str_t with; /* takes its place */
} ngx_mcp_json_edit_t;

/* Sorts edits. Returns the length of their result, or NGX_ERROR if they
 * overlap. */
ssize_t ngx_mcp_json_order(const ngx_str_t *text, ngx_mcp_json_edit_t *edits,
                           ngx_uint_t n);

/* Does that, and applies them to a copy. */
ngx_int_t ngx_mcp_json_splice(ngx_pool_t *pool, const ngx_str_t *text,
                              ngx_mcp_json_edit_t *edits, ngx_uint_t n,
                              ngx_str_t *out);

/* rpc.c: the kinds of JSON-RPC messages, and the module's own errors. */

#define NGX_MCP_RPC_MAX_BATCH 1000

typedef enum {
    NGX_MCP_RPC_OTHER = 0, /* not JSON-RPC */
    NGX_MCP_RPC_METHOD,    /* a request or a notification */
    NGX_MCP_RPC_RESULT,
    NGX_MCP_RPC_ERROR,
    NGX_MCP_RPC_BATCH
} ngx_mcp_rpc_kind_e;

typedef struct {
    ngx_int_t code;    /* error.code */
    ngx_str_t message; /* error.message, as plain text */
    ngx_str_t reason;  /* error.data.reason, as plain text */
} ngx_mcp_rpc_error_t;

/*
 * Stops at the first of "method", "result" and "error" that is not null,
 * without reading its value, so a large result costs no more than a small one.
 * "value" begins there, and may run to the end of the text.
 */
ngx_mcp_rpc_kind_e ngx_mcp_rpc_read(const ngx_str_t *text, ngx_str_t *value);

#define ngx_mcp_rpc_kind(text) ngx_mcp_rpc_read(text, &(ngx_str_t){0, NULL})

/*
 * The id of a request, byte for byte: a valid JSON string or number in a
 * message that has a method. Otherwise NGX_DECLINED.
 */
ngx_int_t ngx_mcp_rpc_id(const ngx_str_t *text, ngx_str_t *id);

/* Those of a batch's first NGX_MCP_RPC_MAX_BATCH requests; returns how many. */
ngx_uint_t ngx_mcp_rpc_batch_ids(const ngx_str_t *batch, ngx_str_t *ids);

/*
 * Builds, on one line, the error response to "request": with its id, or an
 * array with one error for each request in a batch (the first 1000), and
 * returns NGX_OK. If nothing in "request" awaits a response, the id is null
 * and it returns NGX_DECLINED.
 */
ngx_int_t ngx_mcp_rpc_error(ngx_pool_t *pool, const ngx_str_t *request,
                            const ngx_mcp_rpc_error_t *error, ngx_str_t *out);

/*
 * From the two ends of a request, makes one that has only its id. NGX_DECLINED
 * if they do not show that. It changes "tail".
 */
ngx_int_t ngx_mcp_rpc_abridge(ngx_pool_t *pool, const ngx_str_t *head,
                              ngx_str_t *tail, ngx_str_t *request);

/*
 * Decodes a mirrored header such as Mcp-Name, which may have the form
 * "=?base64?...?=". NGX_DECLINED if that form is damaged.
 */
ngx_int_t ngx_mcp_rpc_header(ngx_pool_t *pool, const ngx_str_t *value,
                             ngx_str_t *text);

/*
 * message.c: reads a client's JSON-RPC message for a guard, which must see what
 * the server will see. JSON parsers differ: some take the last of two keys,
 * some ignore a key's case, and some make a string of an array.
 */

/* The tasks that one request may name. */
#define NGX_MCP_MAX_NAMED_TASKS 256

/* The caller sets the first three fields. */
typedef struct {
    ngx_pool_t  *pool;     /* for strings that have escapes */
    ngx_flag_t   remapped; /* its id and progress token matter too */
    ngx_array_t *tasks;    /* ngx_str_t: gets the task ids, unless NULL */
    ngx_str_t    method;   /* empty in a response, and in a batch */
    ngx_str_t    name;     /* the tool, prompt, resource or task, or empty */
} ngx_mcp_reading_t;

/* Whether it is one of the methods "tasks/...". */
ngx_flag_t ngx_mcp_message_is_task(const ngx_str_t *method);

/* The member of "params" that says what a method is about, or NULL. */
const char *ngx_mcp_message_subject(const ngx_str_t *method);

/*
 * Reads a message or a batch. NGX_DECLINED if a server could read something
 * else there, or if it names too many tasks.
 */
ngx_int_t ngx_mcp_message_read(const ngx_str_t   *body,
                               ngx_mcp_reading_t *reading);

/* Whether every server takes a body of this Content-Type for JSON in UTF-8. */
ngx_flag_t ngx_mcp_message_is_utf8(const ngx_str_t *type,
                                   const ngx_str_t *body);

/* The part of "text" that W3C Trace Context defines; empty if it is invalid. */
ngx_str_t ngx_mcp_message_traceparent(ngx_str_t text);

/*
 * result.c: finds out how a call went from its JSON-RPC response, which may
 * come in any number of parts. It keeps none of them, and validates nothing.
 */

/* Of a tool or prompt; MCP allows no longer name for a tool. */
#define NGX_MCP_MAX_NAME 128

typedef enum {
    NGX_MCP_CALL_NONE = 0, /* no response has come */
    NGX_MCP_CALL_OK,
    NGX_MCP_CALL_TOOL_ERROR,
    NGX_MCP_CALL_ERROR,
    NGX_MCP_CALL_INPUT_REQUIRED,
    NGX_MCP_CALL_TASK,
    NGX_MCP_CALL_CANCELLED, /* by its client; no scanner finds this */
    NGX_MCP_CALL_RESULTS
} ngx_mcp_call_e;

extern const char *const ngx_mcp_call_results[NGX_MCP_CALL_RESULTS];

/* Starts zeroed, but for the first two fields. */
typedef struct {
    /* Hears each name that a list of tools or prompts has. May be NULL. */
    void (*listed)(void *data, const ngx_str_t *name);
    void *data; /* for that */

    ngx_mcp_call_e result;     /* NONE until a response has ended */
    int64_t        code;       /* error.code */
    unsigned       has_code:1; /* that was a whole number */
    unsigned       over:1;     /* the message has ended, or is no response */

    u_char place; /* for a caller that uses ngx_mcp_sse_next_data() */

    /* the rest is the scanner's own */
    unsigned       in_string:1;    /* the last part ended in one */
    unsigned       escaped:1;      /* and behind a backslash there */
    unsigned       after_string:1; /* the last token was one */
    unsigned       after_colon:1;  /* a member's value comes next */
    unsigned       in_code:1;      /* "text" gathers that number */
    ngx_mcp_call_e found;          /* the result, if the message ends now */
    size_t         depth;          /* of open brackets */
    u_char         member[5];      /* by depth, the member that is being read */
    size_t         len;            /* of "text"; above its size if it is cut */
    u_char         text[NGX_MCP_MAX_NAME]; /* the last string that may matter */
} ngx_mcp_result_scanner_t;

void ngx_mcp_result_scan(ngx_mcp_result_scanner_t *scanner,
                         const ngx_str_t          *part);

/*
 * session_lost.c: tells a backend's "I do not know this session" from its other
 * errors.
 */

/* One mcp_lost_session. */
typedef struct {
    ngx_regex_t *regex;  /* for the body */
    ngx_uint_t   status; /* or 0, for 400, 401 and 404 */
} ngx_mcp_lost_pattern_t;

/*
 * Whether a response with this status is worth examining. "patterns" holds
 * ngx_mcp_lost_pattern_t, or is NULL.
 */
ngx_flag_t ngx_mcp_may_be_lost(ngx_uint_t status, ngx_array_t *patterns);

/* Reads at most NGX_MCP_MAX_ERROR_BODY bytes of the response's body. */
ngx_flag_t ngx_mcp_session_is_lost(ngx_uint_t status, ngx_flag_t deleting,
                                   const ngx_str_t *body,
                                   ngx_array_t     *patterns);

/* sse.c: splits a text/event-stream into events, and reads their fields. */

/* Starts zeroed. */
typedef struct {
    unsigned in_line:1;  /* the current line has text */
    unsigned after_cr:1; /* the last byte was a CR, so an LF belongs to it */
} ngx_mcp_sse_scanner_t;

/* Spans of an event's bytes; "data" is NULL for a field that is absent. */
typedef struct {
    ngx_str_t  type;       /* the last "event" field */
    ngx_str_t  id;         /* the last "id" field */
    ngx_str_t  retry;      /* the last "retry" field */
    ngx_str_t  data;       /* from the first data value to the last one's end */
    ngx_uint_t data_lines; /* above 1, "data" needs ngx_mcp_sse_join() */
} ngx_mcp_sse_fields_t;

/*
 * Returns the position behind the next blank line, or NULL if all of the bytes
 * belong to an unfinished event. Lines end with LF, CR or CRLF. An event ends
 * at once at a CR that is the last byte given; the LF that may follow then
 * begins the next event's bytes and is not a line of its own.
 */
u_char *ngx_mcp_sse_scan(ngx_mcp_sse_scanner_t *scanner, u_char *pos,
                         u_char *last);

/* Reads one whole event. A leading LF or byte order mark is passed over. */
void ngx_mcp_sse_parse(const ngx_str_t *bytes, ngx_mcp_sse_fields_t *event);

/*
 * Writes the event's data lines, joined by LF, to "out", which has room for
 * bytes->len bytes. Returns their length.
 */
size_t ngx_mcp_sse_join(const ngx_str_t *bytes, u_char *out);

/*
 * Takes the next run of data off a part of an event, with its line's end. False
 * if there is none. "place" starts as 0, and is kept from part to part.
 */
ngx_flag_t ngx_mcp_sse_next_data(u_char *place, ngx_str_t *rest,
                                 ngx_str_t *data);

/*
 * Builds the same event with other data, keeping its other fields. "data" may
 * have several lines. The result ends with LF LF.
 */
ngx_int_t ngx_mcp_sse_replace(ngx_pool_t *pool, const ngx_str_t *bytes,
                              const ngx_str_t *data, ngx_str_t *out);

/* endpoint.c: the URL in the legacy HTTP+SSE transport's "endpoint" event. */

#define NGX_MCP_ROUTE_ARG "mcp_route"

/*
 * Splits a URL at its "?" and drops a fragment. NGX_DECLINED if it is empty or
 * has a byte that cannot stand in a request line.
 */
ngx_int_t ngx_mcp_endpoint_split(const ngx_str_t *url, ngx_str_t *base,
                                 ngx_str_t *query);

/*
 * Builds "base?mcp_route=ROUTE". If "from" is not empty and begins the base,
 * or else the path of an absolute base, "to" takes its place.
 */
ngx_int_t ngx_mcp_endpoint_build(ngx_pool_t *pool, const ngx_str_t *base,
                                 const ngx_str_t *from, const ngx_str_t *to,
                                 const ngx_str_t *route, ngx_str_t *url);

/*
 * The query for the backend: "original", followed by whatever the client put
 * into "args" beside the route, but for what a server could take for one of the
 * original arguments.
 */
ngx_int_t ngx_mcp_endpoint_restore(ngx_pool_t *pool, const ngx_str_t *args,
                                   const ngx_str_t *original, ngx_str_t *query);

/* Those of "args" whose names "others" has too. */
ngx_int_t ngx_mcp_endpoint_common(ngx_pool_t *pool, const ngx_str_t *args,
                                  const ngx_str_t *others, ngx_str_t *query);

/* Builds "base?query" for a Location, which may have been rewritten already. */
ngx_int_t ngx_mcp_endpoint_redirect(ngx_pool_t *pool, const ngx_str_t *base,
                                    const ngx_str_t *from, const ngx_str_t *to,
                                    const ngx_str_t *query, ngx_str_t *url);

/* Whether the base is a path from the root, or a URL with this host. */
ngx_flag_t ngx_mcp_endpoint_is_at(const ngx_str_t *base, const ngx_str_t *host);

/*
 * chain.c: passes a server's message through filters. Its envelope is read
 * once, and each filter gets it as the one before has left it.
 */

/* What a filter needs of a response. With any, it gets what is read whole. */
#define NGX_MCP_NEED_PARTS 0x01 /* every byte as it passes; nothing is held */
#define NGX_MCP_NEED_HEAD 0x02  /* the head of a task's result, at least */
#define NGX_MCP_NEED_PINS 0x04  /* a result whole, if it has a task or state */
#define NGX_MCP_NEED_WHOLE 0x08 /* a success whole, unless it is too large */
#define NGX_MCP_NEED_ALL 0x10   /* each message whole, or it must not pass */

typedef enum {
    NGX_MCP_PART_WHOLE = 0,
    NGX_MCP_PART_HEAD, /* the first bytes, which may be none */
    NGX_MCP_PART_MORE  /* any that follow */
} ngx_mcp_part_e;

/* Starts zeroed, but for the first two fields. */
typedef struct {
    ngx_str_t          text;   /* of the message, or of this part */
    ngx_mcp_part_e     part;   /* only a whole one can be edited or dropped */
    ngx_str_t          event;  /* of a part on a stream, with its field names */
    ngx_mcp_rpc_kind_e kind;   /* as far as this part shows */
    ngx_str_t          value;  /* from its method, result or error onwards */
    ngx_flag_t         edited; /* "text" is no longer the server's */
    ngx_log_t         *log;    /* for "pool" */
    ngx_pool_t        *pool;   /* NULL until a filter asks for it */
} ngx_mcp_message_t;

typedef struct {
    /* One NGX_MCP_NEED_*, or 0. It is asked before the request is sent, too. */
    ngx_uint_t (*needs)(ngx_mcp_ctx_t *ctx);

    /* NGX_OK passes the message on, NGX_DONE drops it; or NGX_ERROR. */
    ngx_int_t (*read)(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message);
} ngx_mcp_filter_t;

/* All that the filters need. "chain" ends with NULL. */
ngx_uint_t ngx_mcp_chain_needs(const ngx_mcp_filter_t *const *chain,
                               ngx_mcp_ctx_t                 *ctx);

/* Returns as a filter does, or NGX_ABORT for a part that must not pass. */
ngx_int_t ngx_mcp_chain_run(const ngx_mcp_filter_t *const *chain,
                            ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message);

/* Memory that lasts until ngx_mcp_message_free(), or NULL. */
ngx_pool_t *ngx_mcp_message_pool(ngx_mcp_message_t *message);
void        ngx_mcp_message_free(ngx_mcp_message_t *message);

/* Replaces spans of its text. */
ngx_int_t ngx_mcp_message_edit(ngx_mcp_message_t   *message,
                               ngx_mcp_json_edit_t *edits, ngx_uint_t n);

#endif
