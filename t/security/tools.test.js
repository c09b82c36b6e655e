// mcp_allow_tool and mcp_deny_tool, with the official servers and clients.
import { gzipSync } from 'node:zlib';
import { legacySession, nodeServer, PROBING, sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertNotFound,
  assertOutcome,
  assertRefusal,
  connect,
  eventually,
  initialize,
  notification,
  proxyPass,
  request,
  rpc,
  shared,
  test,
  toolCall,
} from '../lib/harness.js';

const [intern, admin] = [{ token: 'intern' }, { token: 'admin' }];
const http = 'map $http_authorization $admin { "Bearer admin" 1; default 0; }';
const RULES = 'mcp_allow_tool all if=$admin; mcp_deny_tool whoami;';

const typescript = shared((lab) => lab.typescript({ eventStore: true }));
const modern = shared((lab) => lab.typescript({ sdk: 2 }));
const legacy = shared((lab) => nodeServer(lab, 'legacy'));

const names = ({ tools }) => tools.map(({ name }) => name);
const listed = async (session, options) =>
  names((await session.post(rpc('tools/list'), options)).message.result);

const transports = {
  'sessions with events': [typescript],
  'sessions with JSON': [(lab) => lab.typescript({ json: true })],
  "Python's sessions": [(lab) => lab.python()],
  'a shared session': [(lab) => lab.typescript({ daemon: true }), {}, 'shared'],
  '2026-07-28': [modern, { sdk: 2, clientOptions: PROBING }],
  'legacy SSE': [legacy, { legacySse: true }],
};

for (const [transport, [start, options, affinity]] of Object.entries(transports)) {
  test(`only an administrator sees and calls a denied tool, over ${transport}`, async (lab) => {
    const server = await start(lab);
    const redis = (await lab.redis()).patient;
    const edges = await lab.edges(affinity ? 1 : 2, {
      servers: [server],
      redis,
      affinity,
      http,
      location: RULES,
    });
    const [low, high] = [
      await connect(edges, { ...options, ...intern }),
      await connect(edges, { ...options, ...admin }),
    ];
    if (options?.sdk) assert.equal(low.client.getNegotiatedProtocolVersion(), '2026-07-28');

    const all = (await high.client.listTools()).tools;
    assert.ok(names({ tools: all }).includes('whoami'));

    for (const edge of edges) {
      const others = all.filter(({ name }) => name !== 'whoami');
      assert.deepEqual((await low.client.listTools()).tools, others, edge.name);
      await assert.rejects(low.call('whoami', { tag: 'low' }), { code: -32602 });
      if (others.length) await low.call('echo', { text: 'hello' });
    }

    assert.equal((await high.call('whoami', { tag: 'high' })).server, server.name);
    await eventually(() => server.ledger.calls({ tool: 'whoami' }).map(({ tag }) => tag), ['high']);
    assert.deepEqual([...low.errors, ...high.errors], []);
  });
}

test('the first rule that matches decides, for the list and the call alike', async (lab) => {
  const server = await modern();
  const cases = [
    ['mcp_deny_tool echo;', ['whoami', 'sleep']],
    ['mcp_allow_tool echo;', ['whoami', 'echo', 'sleep']],
    ['mcp_allow_tool echo; mcp_deny_tool all;', ['echo']],
    ['mcp_deny_tool all; mcp_allow_tool echo;', []],
    ['mcp_deny_tool ech; mcp_deny_tool ECHO; mcp_deny_tool ~^S;', ['whoami', 'echo', 'sleep']],
    ['mcp_allow_tool ~^e; mcp_deny_tool ~*E;', ['whoami', 'echo']],
    ['mcp_deny_tool echo if=$arg_no; mcp_deny_tool sleep if=0;', ['whoami', 'echo', 'sleep']],
    ['mcp_deny_tool echo if=00;', ['whoami', 'sleep']],
    ['', ['echo', 'sleep']],
    ['if ($request_method = POST) { set $seen 1; }', ['echo', 'sleep']],
  ];
  const edge = await lab.edge({
    servers: [server],
    http: 'mcp_deny_tool whoami;',
    server: cases
      .map(
        ([rules], i) =>
          `location /${i} { mcp workers; ${rules} rewrite ^ /mcp break; ${proxyPass()} }`,
      )
      .join('\n'),
  });

  for (const [i, [rules, shown]] of cases.entries()) {
    const send = (method, params) => request(edge, sessionless(method, params, { path: `/${i}` }));
    assert.deepEqual(names((await send('tools/list')).message.result), shown, rules);

    for (const name of ['whoami', 'echo', 'sleep']) {
      const { reason } = await send('tools/call', { name, arguments: {} });
      assert.equal(reason, shown.includes(name) ? undefined : 'tool_denied', `${rules} ${name}`);
    }
  }
});

test('each request of a session is judged by what auth_request says of it', async (lab) => {
  const edge = await lab.edge({
    servers: [await typescript()],
    http,
    server: `location = /auth { internal; proxy_pass $scheme://127.0.0.1:$server_port/who;
        proxy_pass_request_body off; proxy_set_header Content-Length "";
        proxy_set_header X-Request-Tag ""; }
      location = /who { add_header X-Admin $admin; return 204; }`,
    location: `auth_request /auth;
      auth_request_set $trusted $upstream_http_x_admin;
      mcp_allow_tool all if=$trusted;
      mcp_deny_tool whoami;`,
  });
  const session = await initialize(edge, admin);

  assert.ok((await listed(session)).includes('whoami'));
  assert.ok(!(await listed(session, intern)).includes('whoami'));
  await assertFailedCall(
    await session.post(toolCall('whoami', {}, 'a'), intern),
    'a',
    'tool_denied',
  );
  await assertOutcome(await session.call('whoami'), 'routed');
});

test('a tool that lacks only its scope is listed, and its call asks for more', async (lab) => {
  const server = await typescript();
  const edge = await lab.edge({
    servers: [server],
    http: `map $http_x_scope $mcp_auth_scope { default $http_x_scope; }
      map $http_x_metadata $mcp_auth_resource_metadata { default $http_x_metadata; }`,
    location: 'mcp_allow_tool whoami scope=files:write;',
  });
  const session = await initialize(edge);
  const call = (scope, url) =>
    session.call('whoami', {}, { headers: { 'x-scope': scope, 'x-metadata': url } });
  assert.ok((await listed(session)).includes('whoami'));

  for (const [scope, url, asked] of [
    [undefined, undefined, 'scope="files:write"'],
    ['files files:writer', undefined, 'scope="files files:writer files:write"'],
    [
      'FILES:WRITE',
      'https://a.test/m',
      'scope="FILES:WRITE files:write", resource_metadata="https://a.test/m"',
    ],
    ['a", b="c', 'd"', 'scope="files:write"'],
  ]) {
    const answer = await call(scope, url);
    await assertRefusal(answer, 403, 'insufficient_scope');
    assert.equal(answer.headers['www-authenticate'], `Bearer error="insufficient_scope", ${asked}`);
  }
  assert.deepEqual(server.ledger.calls(), []);

  for (const scope of ['files:write', 'a  files:write b']) assert.ok((await call(scope)).value);
});

test('no form of a call slips past the rules', async (lab) => {
  const server = await typescript();
  const edge = await lab.edge({ servers: [server], http, location: RULES });
  const session = await initialize(edge, intern);
  const call = (params, method = 'tools/call') =>
    `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`;
  const before = server.ledger.requests().length;

  for (const [outcome, body, options] of [
    ['tool_denied', call('{"name":"who\\u0061mi"}', 'tools\\/call')],
    ['tool_denied', call('{}')],
    ['tool_denied', call(`{"arguments":{"text":"${'x'.repeat(300_000)}"},"name":"whoami"}`)],
    ['tool_denied', notification('tools/call', { name: 'whoami' })],
    [
      'tool_denied',
      { id: 1, method: 'tools/call', params: { name: 'whoami' } },
      { headers: { 'mcp-session-id': undefined } },
    ],
    ['unclassifiable', [toolCall('whoami')]],
    ['unclassifiable', [rpc('tools/list')]],
    ['unclassifiable', call('{"name":"echo","name":"whoami"}')],
    ['unclassifiable', call('{"name":"echo","Name":"whoami"}')],
    ['unclassifiable', call('{"name":["whoami"]}')],
    ['unclassifiable', call('["whoami"]')],
    ['unclassifiable', toolCall('whoami'), { method: 'PUT' }],
    [
      'unclassifiable',
      gzipSync(call('{"name":"whoami"}')),
      { headers: { 'content-encoding': 'gzip' } },
    ],
    ['header_mismatch', toolCall('echo'), { headers: { 'mcp-name': 'whoami' } }],
  ]) {
    await assertOutcome(await session.post(body, options), outcome);
  }
  assert.equal(server.ledger.requests().length, before);
});

test('a list that a server replays on a resumed stream is filtered', async (lab) => {
  const edge = await lab.edge({ servers: [await typescript()], http, location: RULES });
  const session = await initialize(edge, admin);
  const first = await session.post(rpc('tools/list'));
  const all = names(first.message.result);
  assert.ok(all.includes('whoami'));

  const stream = await session.listen({
    ...intern,
    headers: { 'last-event-id': first.events[0].id },
  });
  const { result } = await stream.waitForMessage(({ id }) => id === first.message.id);
  assert.deepEqual(
    names(result),
    all.filter((name) => name !== 'whoami'),
  );
});

async function legacyList(session, options) {
  const body = rpc('tools/list');
  assert.equal((await session.post({ body, ...options })).status, 202);
  return names((await session.stream.waitForMessage(({ id }) => id === body.id)).result);
}

test('a legacy message is judged by its own credentials, not by those of its stream', async (lab) => {
  const edge = await lab.edge({ servers: [await legacy()], http, location: RULES });

  for (const opener of [intern, admin]) {
    const session = await legacySession(edge, opener);
    assert.deepEqual(await legacyList(session, intern), []);
    assert.deepEqual(await legacyList(session, admin), ['whoami']);

    const answer = await session.post({ body: toolCall('whoami', {}, 'é"'), ...intern });
    assert.equal(answer.status, 202);
    await assertOutcome(answer, 'tool_denied');
    const { error } = await session.stream.waitForMessage(({ id }) => id === 'é"');
    assert.deepEqual(error, {
      code: -32602,
      message: 'Unknown tool',
      data: { reason: 'tool_denied' },
    });

    const mirrored = { ...intern, headers: { 'mcp-method': 'tools/call', 'mcp-name': 'whoami' } };
    await assertRefusal(await session.post(mirrored), 403, 'tool_denied');
  }
});

for (const [before, location] of [
  ['no', ''],
  ['other', 'mcp_deny_tool echo;'],
]) {
  test(`a legacy stream that began under ${before} rules gets no list after a reload`, async (lab) => {
    const server = await legacy();
    const edge = await lab.edge({ servers: [server], http, location });
    const session = await legacySession(edge, intern);
    assert.deepEqual(await legacyList(session), ['whoami']);

    await edge.reload({ location: RULES });
    await assertNotFound(await session.post({ body: rpc('tools/list') }), 'session_closed');
    await edge.waitForLog(/opened under other rules on tools/);

    const denied = await session.post();
    assert.equal(denied.status, location ? 202 : 403);
    await assertOutcome(denied, 'tool_denied');
    await session.call({ ...admin, body: toolCall('whoami', { tag: 'high' }) });
    await eventually(() => server.ledger.calls().map(({ tag }) => tag), ['high']);

    assert.deepEqual(await legacyList(await legacySession(edge, intern)), []);
  });
}

test('a rule that could not do what it says is refused', async (lab) => {
  for (const [message, options] of [
    [/needs a tool's name/, { location: 'mcp_deny_tool delete_*;' }],
    [/needs a tool's name/, { location: 'mcp_deny_tool $tool;' }],
    [/needs a tool's name/, { location: 'mcp_deny_tool if=$arg_a;' }],
    [/right behind "~"/, { location: 'mcp_deny_tool ~ ^a;' }],
    [/compile\(\) failed/, { location: 'mcp_deny_tool ~(;' }],
    [/takes only "if=VALUE" after/, { location: 'mcp_deny_tool a b;' }],
    [/takes only "if=VALUE" after/, { location: 'mcp_deny_tool a scope=b;' }],
    [/each once/, { location: 'mcp_allow_tool a if=1 if=0;' }],
    [/each once/, { location: 'mcp_allow_tool a if=;' }],
    [/one scope/, { location: 'mcp_allow_tool a scope=b,c;' }],
    [/needs the variable "\$mcp_auth_scope"/, { http: 'mcp_allow_tool a scope=b;' }],
    [
      /would not apply in location "\/a"/,
      { server: 'location /a { mcp_deny_tool a; proxy_pass http://127.0.0.1:1; }' },
    ],
    [
      /a cached list would escape/,
      {
        http: 'proxy_cache_path cache keys_zone=c:1m; mcp_deny_tool a;',
        location: 'proxy_cache c; proxy_cache_methods POST;',
      },
    ],
  ]) {
    const { ok, output } = await lab.checkConfig({ servers: ['127.0.0.1:1'], ...options });
    assert.match(output, message);
    assert.equal(ok, false);
  }
});
