// What "nginx -t" accepts, and what it says about the rest.

import fs from 'node:fs';
import { assert, needsNginx, nginxAtLeast, test } from '../lib/harness.js';

const SERVER = 'server 127.0.0.1:9;';
const PASS = 'proxy_pass http://workers;';
const SECRET = 'a'.repeat(32);

/** Text for each context; `block` replaces all that follows the upstream's server. */
function check(lab, parts) {
  const { http = '', upstream = '', affinity = '', server = '', location = '' } = parts;
  const { block = `mcp_affinity ${affinity}; ${upstream}`, site = `mcp workers; ${PASS}` } = parts;
  const config = (edge) => `
    upstream workers { ${SERVER} ${block} }
    server { ${edge.listen} ${server} location /mcp { ${location} ${site} } }`;
  return lab.checkConfig({ http, config });
}

async function assertAccepted(lab, parts) {
  const { ok, output } = await check(lab, parts);
  assert.ok(ok, `${JSON.stringify(parts)}\n${output}`);
  assert.doesNotMatch(output, /\[warn\]/);
}

async function assertRefused(lab, parts, message) {
  const { ok, output } = await check(lab, parts);
  assert.equal(ok, false, `accepted ${JSON.stringify(parts)}`);
  assert.match(output, message);
  assert.match(output, / in \S+\.conf:\d+/, 'the message gives the place');
}

function accepts(name, cases) {
  test(`accepts ${name}`, async (lab) => {
    for (const parts of cases) await assertAccepted(lab, parts);
  });
}

function refuses(name, cases) {
  test(`refuses ${name}`, async (lab) => {
    for (const [parts, message] of cases) await assertRefused(lab, parts, message);
  });
}

const UPSTREAM_SETTINGS = [
  'mcp_redis_ssl_verify off;',
  'mcp_redis_ssl_verify_depth 3;',
  'mcp_redis_ssl_server_name on;',
  'mcp_redis_ssl_name redis.example;',
  'mcp_redis_ssl_ciphers HIGH;',
  'mcp_store_failure closed;',
  'mcp_idle_timeout 10m ignore_streams;',
  'mcp_recover on keep=7d;',
  'mcp_max_sessions evict per_client=2 per_server=100;',
  'mcp_max_streams per_server=0 per_client=1 parked=0 overflow=refuse;',
  'mcp_stream_idle_timeout 30s;',
  'mcp_tasks on;',
  'mcp_queue 100 timeout=5s;',
  'mcp_request_state on;',
  'mcp_call_metrics on names=2000;',
];

const LOCATION_SETTINGS = [
  'mcp_owner "$remote_user@$host";',
  'mcp_remember_headers Authorization X-Tenant;',
  'mcp_key $http_x_conversation;',
  'mcp_heartbeat off;',
  'mcp_require_session on;',
  'mcp_endpoint_rewrite /messages /tools/messages;',
  'mcp_inspect on;',
];

const other = (block = '') => `upstream other { ${SERVER} ${block} }`;

accepts('each directive in each of its contexts', [
  {},
  { http: [...UPSTREAM_SETTINGS, ...LOCATION_SETTINGS].join('') },
  { http: UPSTREAM_SETTINGS.join(''), upstream: UPSTREAM_SETTINGS.join('') },
  { server: LOCATION_SETTINGS.join(''), location: LOCATION_SETTINGS.join('') },
  { upstream: 'mcp_lost_session "^gone$"; mcp_lost_session expired;' },
  { upstream: 'mcp_redis_ssl_protocols TLSv1.2 TLSv1.3;' },
  { server: 'location /m { mcp_metrics; } location /a { mcp_admin write; }' },
  { server: 'location /a { mcp_admin; } location @slow { mcp_error "Später, bitte"; }' },
]);

accepts('values at the ends of their ranges', [
  { affinity: `size=256k name=${'n'.repeat(128)} stateless` },
  { affinity: 'shared name=Pool-1.a_b' },
  { upstream: 'mcp_idle_timeout 1s; mcp_recover on keep=1s; mcp_stream_idle_timeout 1ms;' },
  { upstream: 'mcp_idle_timeout 30d; mcp_recover on keep=30d; mcp_stream_idle_timeout 1d;' },
  { upstream: 'mcp_recover notify keep=1h;' },
  { upstream: 'mcp_idle_timeout off; mcp_recover off; mcp_stream_idle_timeout off;' },
  { upstream: 'mcp_max_sessions per_server=2147483646 per_client=1;' },
]);

accepts(
  'each balancer before mcp_affinity, with keepalive after it',
  ['least_conn;', 'ip_hash;', 'hash $uri consistent;', 'random two;', 'zone z 256k;'].map(
    (balancer) => ({ block: `${balancer} mcp_affinity; keepalive 8;` }),
  ),
);

accepts('each way of passing to the upstream', [
  { site: 'fastcgi_pass workers; mcp workers;' },
  { site: 'mcp workers; uwsgi_pass workers;' },
  { site: 'mcp WORKERS; proxy_pass https://workers/inner;' },
  { site: 'mcp workers; set $pool workers; proxy_pass http://$pool;' },
  { site: `mcp workers; location /mcp/inner { ${PASS} }` },
  { site: `mcp workers; if ($arg_a) { ${PASS} }` },
  { location: 'if ($arg_a) { set $a 1; } limit_except GET { deny all; }' },
  { http: other(), location: 'if ($arg_a) { proxy_pass http://other; }' },
]);

test('an inherited "mcp" may pass elsewhere or nowhere, with a warning if none is left', async (lab) => {
  for (const parts of [
    { http: `mcp workers; ${other()}`, site: 'proxy_pass http://other;' },
    { server: 'mcp workers; if ($arg_a) { return 403; }', site: 'return 204;' },
    { server: 'mcp workers;', site: 'mcp_metrics;' },
    { server: 'mcp workers;', site: 'mcp off; proxy_pass http://127.0.0.1:9;' },
  ]) {
    await assertAccepted(lab, {
      ...parts,
      server: `${parts.server ?? ''} location /b { ${PASS} }`,
    });
    assert.match((await check(lab, parts)).output, /\[warn\].*no session is routed/);
  }
});

test('refuses keepalive before mcp_affinity where it hides the servers', async (lab) => {
  const parts = { block: 'keepalive 8; mcp_affinity;' };
  if (nginxAtLeast('1.29.7')) await assertAccepted(lab, parts);
  else await assertRefused(lab, parts, /move "keepalive" below it/);
});

test('refuses sticky beside mcp_affinity', needsNginx('1.29.6'), async (lab) => {
  const message = /remove "sticky"/;
  await assertRefused(lab, { block: 'sticky cookie id; mcp_affinity;' }, message);
  await assertRefused(lab, { block: 'mcp_affinity; sticky cookie id;' }, message);
});

refuses(
  'a balancer after mcp_affinity',
  ['least_conn;', 'ip_hash; keepalive 8;', 'keepalive 8; hash $uri;', 'random;'].map((upstream) => [
    { upstream },
    /"workers" has a balancing method after "mcp_affinity".*move it above/,
  ]),
);

refuses(
  'settings in an upstream that has no mcp_affinity',
  [...UPSTREAM_SETTINGS, 'mcp_lost_session gone;', 'mcp_redis_ssl_protocols TLSv1.3;'].map(
    (setting) => [{ http: other(setting) }, /upstream "other" .* add "mcp_affinity"/],
  ),
);

refuses('an "mcp" that cannot work', [
  [{ site: `mcp typo; ${PASS}` }, /upstream "typo" of "mcp" is not defined/],
  [{ http: 'mcp typo;' }, /upstream "typo" of "mcp" is not defined/],
  [{ site: 'mcp 127.0.0.1; proxy_pass http://127.0.0.1:9;' }, /is not defined/],
  [{ site: `mcp ""; ${PASS}` }, /needs the name of an upstream/],
  [{ block: '' }, /upstream "workers" of "mcp" .* add "mcp_affinity"/],
  ...['proxy_pass http://other;', 'fastcgi_pass other;', 'uwsgi_pass other;'].map((pass) => [
    { http: other('mcp_affinity;'), site: `mcp workers; ${pass}` },
    /location "\/mcp" has "mcp workers" but passes to "other"/,
  ]),
  ...['', 'return 204;', 'mcp_metrics;', 'scgi_pass workers;', 'if ($arg_a) { return 204; }'].map(
    (rest) => [{ site: `mcp workers; ${rest}` }, /does not pass to it; add "proxy_pass"/],
  ),
]);

refuses('a namespace that is taken or unsafe', [
  [{ http: other('mcp_affinity name=workers;') }, /"other" already has the namespace "workers"/],
  [{ http: other('mcp_affinity name=a;'), affinity: 'name=a' }, /its own "name="/],
  [{ http: `upstream "a b" { ${SERVER} mcp_affinity; }` }, /invalid namespace "a b"; set "name="/],
  ...['', 'a}b', '{a', 'a b', 'a*', 'n'.repeat(129)].map((name) => [
    { affinity: `"name=${name}"` },
    /invalid namespace/,
  ]),
]);

refuses('bad parameters', [
  [{ affinity: 'size=255k' }, /"size=255k" .* must be 256k or more/],
  [{ affinity: 'size=' }, /invalid "size="/],
  [{ affinity: 'size=big' }, /invalid "size=big"/],
  [{ affinity: 'stateless shared' }, /not both/],
  [{ affinity: 'sharedx' }, /invalid parameter "sharedx" .* takes "size=", "name=", "stateless"/],
  [{ affinity: 'size=1m size=2m' }, /duplicate parameter "size="/],
  [{ upstream: 'mcp_store_failure ajar;' }, /must be "open" or "closed"/],
  [{ upstream: 'mcp_idle_timeout 1m streams;' }, /takes "ignore_streams"/],
  [{ upstream: 'mcp_idle_timeout off ignore_streams;' }, /no parameter after "off"/],
  [{ upstream: 'mcp_recover keep=1h;' }, /must be "notify", "off" or "on"/],
  [{ upstream: 'mcp_recover off keep=1h;' }, /no parameter after "off"/],
  [{ upstream: 'mcp_lost_session "(";' }, /pcre2?_compile\(\) failed/],
  [{ upstream: 'mcp_max_sessions 10;' }, /takes "per_server=", "per_client=", "evict"/],
  [{ upstream: 'mcp_max_sessions evict;' }, /needs "per_server=" or "per_client="/],
  [{ upstream: 'mcp_max_sessions per_server=0;' }, /a number from 1 to/],
  [{ upstream: 'mcp_max_sessions per_client=2147483647;' }, /to 2147483646/],
  [{ upstream: 'mcp_max_sessions per_client=1 evict evict;' }, /duplicate parameter "evict"/],
  [{ upstream: 'mcp_max_streams per_server=-1;' }, /a number from 0 to/],
  [{ upstream: 'mcp_max_streams per_client=0;' }, /a number from 1 to/],
  [{ upstream: 'mcp_max_streams parked=;' }, /invalid "parked="/],
  [{ upstream: 'mcp_max_streams overflow=drop;' }, /must be "park" or "refuse"/],
  [{ location: 'mcp_endpoint_rewrite "" /a;' }, /needs a prefix to replace/],
  [{ location: 'mcp_endpoint_rewrite / "/a\\nb";' }, /plain URL prefix/],
  [{ location: 'mcp_endpoint_rewrite / /$host/;' }, /plain URL prefix/],
  [{ site: 'mcp_admin read;' }, /takes "write"/],
  [{ site: 'mcp_error "";' }, /needs a message/],
  [{ site: `${PASS} mcp_metrics;` }, /needs a location of its own/],
]);

refuses('call metrics that cannot work', [
  [{ upstream: 'mcp_call_metrics on names=0;' }, /a number from 1 to/],
  [{ upstream: 'mcp_call_metrics on names=2001;' }, /at most "names=2000"/],
  [{ upstream: 'mcp_call_metrics off names=5;' }, /no parameter after "off"/],
]);

accepts('a queue and a health check', [
  { http: 'mcp_queue 1;', upstream: 'mcp_queue off;', location: 'mcp_health_check off;' },
  { location: 'mcp_health_check;' },
  { location: 'mcp_health_check uri=/up?a=1 passes=2 fails=1 timeout=100ms interval=1d;' },
  {
    server: `location /b { mcp workers; mcp_health_check; ${PASS} }`,
    location: 'mcp_health_check;',
  },
]);

refuses('a queue or a health check that cannot work', [
  [{ upstream: 'mcp_queue 0;' }, /a number from 1 to/],
  [{ upstream: 'mcp_queue on;' }, /a number from 1 to/],
  [{ upstream: 'mcp_queue off timeout=1s;' }, /no parameter after "off"/],
  [{ upstream: 'mcp_queue 5 timeout=0;' }, /must be from 1ms to 1d/],
  [{ upstream: 'mcp_queue 5; mcp_queue 6;' }, /is duplicate/],
  [{ location: 'mcp_health_check off fails=1;' }, /no parameter beside "off"/],
  [{ location: 'mcp_health_check fails=0;' }, /a number from 1 to/],
  [{ location: 'mcp_health_check interval=1ms;' }, /100ms to 1d/],
  [{ location: 'mcp_health_check uri=up;' }, /begins with "\/"/],
  [{ site: `mcp_health_check; ${PASS}` }, /needs "mcp" and a pass/],
  [
    {
      server: `location /b { mcp workers; mcp_health_check fails=9; ${PASS} }`,
      location: 'mcp_health_check;',
    },
    /differs from an earlier one/,
  ],
]);

refuses('times out of range', [
  ...['0', '999ms', '30d1s', 'soon'].flatMap((time) => [
    [{ upstream: `mcp_idle_timeout ${time};` }, /"mcp_idle_timeout", it must be from 1s to 30d/],
    [{ upstream: `mcp_recover on keep=${time};` }, /"mcp_recover", it must be from 1s to 30d/],
  ]),
  [{ upstream: 'mcp_stream_idle_timeout 0;' }, /from 1ms to 1d/],
  [{ location: 'mcp_heartbeat 25h;' }, /from 1ms to 1d/],
]);

refuses('a repeated directive', [
  ...[...UPSTREAM_SETTINGS, 'mcp_affinity;', 'mcp_redis redis://127.0.0.1:9;'].map((setting) => [
    { upstream: setting + setting },
    /is duplicate/,
  ]),
  ...[...LOCATION_SETTINGS, 'mcp off;'].map((setting) => [
    { server: setting + setting },
    /is duplicate/,
  ]),
]);

refuses('headers that cannot be remembered', [
  ...['Connection', 'TE', 'Transfer-Encoding', 'Content-Length', 'MCP-Session-ID'].map((name) => [
    { location: `mcp_remember_headers Authorization ${name};` },
    new RegExp(`"${name.toLowerCase()}" .* belongs to one connection or session`),
  ]),
  [{ location: 'mcp_remember_headers Authorization, Cookie;' }, /separate names with spaces/],
  [{ location: 'mcp_remember_headers Cookie cookie;' }, /"cookie" .* is given twice/],
]);

test('mcp_redis needs a secret, which may come from another context', async (lab) => {
  const redis = 'mcp_redis redis://127.0.0.1:9;';
  const secret = `mcp_secret_file ${lab.secret()};`;
  await assertRefused(lab, { http: redis }, /without a secret; add "mcp_secret_file"/);
  await assertRefused(lab, { upstream: redis }, /without a secret; add "mcp_secret_file"/);
  await assertAccepted(lab, { http: redis, upstream: secret });
  await assertAccepted(lab, { http: secret, upstream: redis });
});

test('a secret needs 32 bytes before the end of its line, in a file of at most 4096', async (lab) => {
  const secret = (text) => ({ http: `mcp_secret_file ${lab.file('secret', text)};` });
  for (const end of ['', '\n', '\r\n']) {
    await assertAccepted(lab, secret(SECRET + end));
    await assertRefused(lab, secret(SECRET.slice(1) + end), /holds 31 bytes and needs 32 or more/);
  }
  await assertRefused(lab, secret(''), /holds 0 bytes/);
  await assertAccepted(lab, secret('a'.repeat(4096)));
  await assertRefused(lab, secret('a'.repeat(4097)), /larger than 4096 bytes/);
  await assertRefused(lab, { http: `mcp_secret_file ${lab.dir};` }, /cannot read the secret file/);
});

test("a secret's path is relative to the configuration", async (lab) => {
  const { output } = await check(lab, { http: 'mcp_secret_file missing;' });
  const [, dir] = /cannot open the secret file "(.*)\/missing" .*No such file/.exec(output);
  assert.ok(fs.existsSync(`${dir}/nginx.conf`), `${dir} holds the configuration`);
});
