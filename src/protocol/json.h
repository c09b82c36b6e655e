/*
 * Finds values in JSON text as spans of the original bytes, so that an id is
 * echoed exactly and a rewrite leaves the rest of a message as it was.
 * jansson validates, decodes and encodes. The names to look for are printable
 * ASCII with no quote or backslash; the text may spell them with escapes.
 */

#ifndef NGX_MCP_PROTOCOL_JSON_H
#define NGX_MCP_PROTOCOL_JSON_H

#include "core/core.h"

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

/* The rest is in value.c. */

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

#endif
