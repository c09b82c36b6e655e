/*
 * What the store knows of a session, a task or a shared backend session.
 * The numbers below are stored in Redis: see docs/internals/formats.md. The
 * build puts them into the Lua scripts, wherever those have their names.
 */

#ifndef NGX_MCP_FORMAT_RECORD_H
#define NGX_MCP_FORMAT_RECORD_H

#include "core/core.h"

typedef enum {
    NGX_MCP_RECORD_LIVE = 1,
    NGX_MCP_RECORD_DORMANT = 2, /* its next call revives it */
    NGX_MCP_RECORD_ENDED = 3,   /* a tombstone */
    NGX_MCP_RECORD_PIN = 4,     /* a task, a key or a shared session */
    NGX_MCP_RECORD_PENDING = 5, /* a backend session that awaits its DELETE */
    NGX_MCP_RECORD_COPY = 6,    /* an edge's copy of one that Redis holds */
    NGX_MCP_RECORD_REFUSED = 7, /* a pending delete that awaits credentials */
    NGX_MCP_RECORD_STATES
} ngx_mcp_record_e;

/* Why a session is dormant or has ended; in the order of their outcomes. */
typedef enum {
    NGX_MCP_REASON_NONE = 0,
    NGX_MCP_REASON_DELETED = 1,
    NGX_MCP_REASON_IDLE = 2,
    NGX_MCP_REASON_EVICTED = 3,
    NGX_MCP_REASON_LOST = 4,
    NGX_MCP_REASON_REVOKED = 5,
    NGX_MCP_REASON_CLOSED = 6,
    NGX_MCP_REASON_DRAINED = 7,
    NGX_MCP_REASONS
} ngx_mcp_reason_e;

#define NGX_MCP_FLAG_OWNED 0x01    /* "client" is an mcp_owner value */
#define NGX_MCP_FLAG_LEGACY 0x02   /* HTTP+SSE: "backend_id" is a query */
#define NGX_MCP_FLAG_ABANDON 0x04  /* delete the backend session replaced */
#define NGX_MCP_FLAG_ANNOUNCE 0x08 /* the client is owed its list_changed */
#define NGX_MCP_FLAG_IDLE 0x10     /* its stream waits for the next call */
#define NGX_MCP_FLAG_PROBE 0x20    /* its next GET must hear from the backend */
#define NGX_MCP_FLAG_KEY 0x40      /* a pin of mcp_key */
#define NGX_MCP_FLAG_UNUSED 0x80   /* no tool call has ended in it: see below */

/* The lists for which a server advertises listChanged. */
#define NGX_MCP_LIST_TOOLS 0x01
#define NGX_MCP_LIST_PROMPTS 0x02
#define NGX_MCP_LIST_RESOURCES 0x04

/* DELETEs of one owner that await its next credentials. */
#define NGX_MCP_MAX_REFUSED 1000

/* A record rebuilt from an id has a lower one, and so loses to any other. */
#define NGX_MCP_FIRST_REVISION 0x10000

#define ngx_mcp_record_rebuilt(header)                                         \
    ((header)->revision < NGX_MCP_FIRST_REVISION)

#define ngx_mcp_record_is_key(header)                                          \
    ((header)->state == NGX_MCP_RECORD_PIN                                     \
     && ((header)->flags & NGX_MCP_FLAG_KEY))

/* A tombstone of 0.1 has a small number in place of its time. */
#define ngx_mcp_record_has_end(header)                                         \
    ((header)->state == NGX_MCP_RECORD_ENDED                                   \
     && (header)->ended >= (header)->created)

/* Whether each use puts its end off, and so is reported to Redis. */
#define ngx_mcp_record_idles(header)                                           \
    ((header)->state == NGX_MCP_RECORD_LIVE || ngx_mcp_record_is_key(header))

#define NGX_MCP_RECORD_FORMAT 1
#define NGX_MCP_RECORD_REASON_AT 3
#define NGX_MCP_RECORD_REVISION_AT 9
#define NGX_MCP_RECORD_HEADER_LEN 93

/* A stored record as far as its backend id, for Lua's struct.unpack(). */
#define NGX_MCP_RECORD_LAYOUT ">xBBxxI4I4I4c12c16c16c32I4c0I4c0"

/* The part of a record that has a fixed size, in the order stored. */
typedef struct {
    u_char   state;      /* ngx_mcp_record_e */
    u_char   flags;      /* NGX_MCP_FLAG_OWNED and so on */
    u_char   reason;     /* ngx_mcp_reason_e */
    u_char   lists;      /* NGX_MCP_LIST_* */
    uint32_t generation; /* how often the session has moved */
    union {
        uint32_t revision; /* grows with each change */
        uint32_t attempts; /* of a pending delete, in the zone */
    };
    union {
        uint32_t ttl; /* a pin's lifetime after its last use, in ms */
        uint32_t
            shed; /* 1 if a full zone dropped a session's remembered headers */
        uint32_t ended; /* of a tombstone: seconds since 1970 */
    };
    uint32_t created; /* seconds since 1970 */
    union {
        uint32_t listener;          /* numbers the newest GET */
        uint32_t shared_generation; /* that a shared session's client has met */
    };
    uint32_t conflict; /* "listener" when the backend last answered 409 */

    ngx_mcp_hash_t client;      /* the owner, or else the client's address */
    ngx_mcp_hash_t body;        /* names the stored initialize body */
    ngx_mcp_hash_t credentials; /* the Authorization last accepted */
    ngx_mcp_hash_t remembered;  /* what "sealed" holds */
} ngx_mcp_record_header_t;

typedef struct {
    ngx_mcp_hash_t          key;    /* hash of the id that the client sees */
    ngx_mcp_record_header_t header; /* see above */
    ngx_str_t               server; /* the server's address */
    ngx_str_t backend_id; /* empty where the backend keeps no session */
    ngx_str_t origin;     /* key-value list: where the session was opened */
    ngx_str_t sealed;     /* encrypted key-value list: headers and query */
    union {
        ngx_str_t restore; /* key-value list: what a replay restores */
        ngx_str_t result;  /* of a shared session: the response to initialize */
        ngx_str_t offered; /* of a pending delete: its owner's newer "sealed" */
    };
} ngx_mcp_record_t;

#define NGX_MCP_RECORD_STRINGS 5

/* Whether the backend holds a session for this record that takes a DELETE. */
#define ngx_mcp_record_on_backend(record)                                      \
    ((record)->header.state == NGX_MCP_RECORD_LIVE && (record)->backend_id.len \
     && !((record)->header.flags & NGX_MCP_FLAG_LEGACY))

/* Stored strings reach headers, logs and, for HTTP+SSE, a request line. */
ngx_flag_t ngx_mcp_is_text(const ngx_str_t *s, u_char lowest, size_t limit);

#define ngx_mcp_server_name_valid(name)                                        \
    ((name)->len && ngx_mcp_is_text(name, ' ', NGX_MCP_MAX_SERVER_NAME))

ngx_int_t ngx_mcp_record_encode(ngx_pool_t             *pool,
                                const ngx_mcp_record_t *record,
                                ngx_str_t              *value);

/*
 * The strings point into "value", and the key is left as it is.
 * NGX_DECLINED if it is corrupt or of a newer format.
 */
ngx_int_t ngx_mcp_record_decode(const ngx_str_t  *value,
                                ngx_mcp_record_t *record);

/* Copies the strings too, with one allocation. */
ngx_int_t ngx_mcp_record_copy(ngx_pool_t *pool, ngx_mcp_record_t *to,
                              const ngx_mcp_record_t *from);

/* Turns a record into its tombstone, which keeps its client's name. */
void ngx_mcp_record_end(ngx_mcp_record_t *record, ngx_mcp_reason_e reason,
                        time_t now);

/* Above 0 if "a" is newer: a tombstone, a later generation or revision. */
ngx_int_t ngx_mcp_record_compare(const ngx_mcp_record_header_t *a,
                                 const ngx_mcp_record_header_t *b);

/* The key under which one generation of a session awaits its DELETE. */
void ngx_mcp_pending_key(ngx_mcp_hash_t *pending, const ngx_mcp_hash_t *key,
                         uint32_t generation);

/* The tool calls that a session has sent since it began, or since its notice.
 */
typedef enum {
    NGX_MCP_CALLS_SOME = 0, /* or the record does not say */
    NGX_MCP_CALLS_NONE,
    NGX_MCP_CALLS_FIRST /* only one, which may yet turn out not to have run */
} ngx_mcp_calls_e;

/* belief.c: what the model believes, for "mcp_recover notify". */
typedef struct {
    ngx_mcp_calls_e calls; /* whether it counts on any state */
    uint64_t        place; /* the backend session that has it; 0 is the first */
    uint64_t        told; /* calls from before this time get the notice; or 0 */
} ngx_mcp_belief_t;

/* How much of the head of "restore" holds it. */
size_t ngx_mcp_belief_len(const ngx_str_t *restore);

ngx_mcp_belief_t ngx_mcp_belief_read(const ngx_mcp_record_t *record);

ngx_int_t ngx_mcp_belief_write(ngx_pool_t *pool, ngx_mcp_record_t *record,
                               const ngx_mcp_belief_t *belief);

/*
 * What a record keeps encrypted: a request's query, in a field of this name,
 * then some of its headers.
 */
#define NGX_MCP_QUERY_FIELD "?"

/* "fields" is a key-value list. An empty one stays empty. */
ngx_int_t ngx_mcp_remembered_seal(ngx_pool_t              *pool,
                                  const ngx_mcp_keyring_t *ring,
                                  const ngx_str_t *fields, ngx_str_t *sealed);

/* NGX_DECLINED, and no fields, if no key opens them. */
ngx_int_t ngx_mcp_remembered_open(ngx_pool_t              *pool,
                                  const ngx_mcp_keyring_t *ring,
                                  const ngx_str_t *sealed, ngx_str_t *fields);

/* Leaves only the query in "sealed". NGX_DECLINED if it has no header. */
ngx_int_t ngx_mcp_remembered_shed(ngx_pool_t              *pool,
                                  const ngx_mcp_keyring_t *ring,
                                  ngx_str_t               *sealed);

#endif
