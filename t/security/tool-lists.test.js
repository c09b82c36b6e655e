// However a server frames its list, a denied tool is left out, or the list does not pass.
import { gzipSync } from 'node:zlib';
import { legacySession, sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  initialize,
  open,
  parseEvents,
  request,
  rpc,
  Session,
  test,
  toolCall,
  waitFor,
} from '../lib/harness.js';

const location = 'mcp_deny_tool secret;';
const [HIDDEN, SHOWN] = ['{"name":"secret"}', '{"name":"open"}'];
const list = (id, tools = `${HIDDEN},${SHOWN}`) =>
  `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":{"tools":[${tools}]}}`;
const huge = (id) => list(id, `${HIDDEN},{"name":"open","description":"${'x'.repeat(4 << 20)}"}`);

const JSON_TYPE = { 'Content-Type': 'application/json' };
const EVENTS = { 'Content-Type': 'text/event-stream' };
const GZIP = { 'Content-Encoding': 'gzip' };
const NOTE = 'data: {"jsonrpc":"2.0","method":"notifications/message"}\n\n';
const event = (data) => `data: ${data}\n\n`;
const lines = (text, end) => `data: ${text.replaceAll(',', `,${end}data:`)}${end}${end}`;

// What a client ends up with, then the response: its body for an id, its headers and its status.
const forms = {
  JSON: ['filtered', list],
  'a byte order mark': ['filtered', (id) => `\ufeff${list(id)}`],
  'a type in capitals': ['filtered', list, { 'Content-Type': 'Application/JSON; charset=UTF-8' }],
  'another type': ['filtered', list, { 'Content-Type': 'text/plain' }],
  'status 201': ['filtered', list, JSON_TYPE, 201],
  'status 500': ['filtered', list, JSON_TYPE, 500],
  'escaped names': [
    'filtered',
    (id) => list(id).replace('tools', 't\\u006fols').replace('secret', '\\u0073ecret'),
  ],
  'indented JSON': ['filtered', (id) => JSON.stringify(JSON.parse(list(id)), null, 2)],
  'a megabyte': ['filtered', (id) => list(id, `${`${HIDDEN},`.repeat(60_000)}${SHOWN}`)],
  'a tool with two names': ['filtered', (id) => list(id, `{"name":"a","name":"secret"},${SHOWN}`)],
  'an event': ['filtered', (id) => event(list(id)), EVENTS],
  'events in capitals': [
    'filtered',
    (id) => event(list(id)),
    { 'Content-Type': 'Text/Event-Stream' },
  ],
  'an event behind a mark': ['filtered', (id) => `\ufeff${event(list(id))}`, EVENTS],
  'a notification first': ['filtered', (id) => NOTE + event(list(id)), EVENTS],
  'several lines': ['filtered', (id) => lines(list(id), '\n'), EVENTS],
  'carriage returns': ['filtered', (id) => lines(list(id), '\r'), EVENTS],
  'mixed line ends': [
    'filtered',
    (id) => `event: message\r${lines(list(id), '\r\n').slice(0, -2)}\n`,
    EVENTS,
  ],
  'no blank line': ['filtered', (id) => `data: ${list(id)}`, EVENTS],
  'the result twice': ['filtered', (id) => event(list(id)).repeat(2), EVENTS],
  'a batch': ['server_failed', (id) => `[${list(id)}]`],
  'a batch in an event': ['server_failed', (id) => event(`[${list(id)}]`), EVENTS],
  'two values': ['server_failed', (id) => `${list(id, '')}\n${list(id)}`],
  'two lists': ['server_failed', (id) => list(id).replace('"tools"', '"tools":[],"Tools"')],
  'cut JSON': ['server_failed', (id) => list(id).slice(0, -2)],
  'a cut event': ['server_failed', (id) => `data: ${list(id).slice(0, -2)}`, EVENTS],
  'UTF-16': ['server_failed', (id) => Buffer.from(list(id), 'utf16le')],
  'JSON called events': ['server_failed', (id) => `${list(id)}\n\n`, EVENTS],
  'events called JSON': ['server_failed', (id) => event(list(id))],
  'events with status 201': ['server_failed', (id) => event(list(id)), EVENTS, 201],
  gzip: ['server_failed', (id) => gzipSync(list(id)), { ...JSON_TYPE, ...GZIP }],
  'gzip with status 500': [
    'server_failed',
    (id) => gzipSync(list(id)),
    { ...JSON_TYPE, ...GZIP },
    500,
  ],
  'events in gzip': ['server_failed', (id) => gzipSync(event(list(id))), { ...EVENTS, ...GZIP }],
  'over 4 MiB': ['message_too_large', huge],
  'an event over 4 MiB': ['message_too_large', (id) => event(huge(id)), EVENTS],
};

function send(x, [, body, headers = JSON_TYPE, status = 200]) {
  const bytes = Buffer.from(body(x.message.id));
  x.res.writeHead(status, headers).write(bytes.subarray(0, 50));
  x.res.end(bytes.subarray(50));
}

function assertClosed(answer, id, expected, name) {
  assert.doesNotMatch(answer.text.replaceAll('\0', ''), /ecret/, name);
  assert.equal(answer.headers['content-encoding'], undefined, name);
  const text = answer.text.replace('\ufeff', '');
  const data = parseEvents(text).findLast((block) => block.data)?.data ?? text;
  const message = JSON.parse(data);
  assert.equal(message.id, id, name);
  if (expected === 'filtered') assert.deepEqual(message.result.tools, [{ name: 'open' }], name);
  else assert.equal(message.error.data.reason, expected, name);
}

const listing = (lab, answer) =>
  lab.scripted((x) => (x.rpc === 'tools/list' ? answer(x) : x.normal()));

for (const mode of ['a session', 'shared', 'no session']) {
  test(`no framing of a list leaks a tool, with ${mode}`, async (lab) => {
    const server = await listing(lab, (x) => send(x, forms[x.message.params.cursor]));
    const affinity = mode === 'shared' ? mode : '';
    const edge = await lab.edge({ servers: [server], affinity, location });
    const session = mode === 'no session' ? new Session(edge) : await initialize(edge);

    for (const [cursor, [expected]] of Object.entries(forms)) {
      const body = rpc('tools/list', { cursor });
      const answer = await session.post(body, { headers: { 'accept-encoding': 'gzip' } });
      assertClosed(answer, body.id, expected, cursor);
      assert.equal(server.requests.at(-1).headers['accept-encoding'], 'identity');
    }
  });
}

test('no framing leaks a tool once a slow list has become an event stream', async (lab) => {
  const server = await listing(lab, () => {});
  const edge = await lab.edge({ servers: [server], location: `${location} mcp_heartbeat 1s;` });
  const session = await initialize(edge);

  await Promise.all(
    Object.entries(forms).map(async ([cursor, form]) => {
      const body = rpc('tools/list', { cursor });
      const answer = await session.open({ body });
      assert.equal(answer.headers['content-type'], 'text/event-stream');
      send(await waitFor(() => server.requests.find((x) => x.message?.id === body.id)), form);

      // Behind the early header, only a 200 that is JSON or events can be a result.
      const unfit = /^(status|another type)/.test(cursor);
      assertClosed(await answer.done, body.id, unfit ? 'server_failed' : form[0], cursor);
    }),
  );
});

test('no framing leaks a tool on a listening or legacy stream', async (lab) => {
  const LAST = { jsonrpc: '2.0', method: 'last' };
  const server = await lab.scripted((x) => {
    if (x.method !== 'GET') return x.normal();
    x.stream();
    if (!x.session) x.res.write('event: endpoint\ndata: /mcp?session=1\n\n');
    x.res.write(event(list('good')) + lines(list('good'), '\r\n'));
    x.res.write(event(list('bad').replace('"tools"', '"tools":[],"tools"')));
    for (const data of [`[${list(1)}]`, huge(1), `{${list(1)}`]) x.res.write(event(data));
    x.res.write(`${list(1)}\n\n`);
    x.event(LAST);
  });
  const edge = await lab.edge({ servers: [server], location });
  const session = await initialize(edge);

  for (const stream of [
    await session.listen({ headers: { 'last-event-id': '1' } }),
    (await legacySession(edge)).stream,
  ]) {
    await stream.waitForMessage('last');
    assert.doesNotMatch(stream.text, /secret/);
    assert.deepEqual(
      stream.messages.map(({ id, result, error }) => [id, result?.tools ?? error?.data.reason]),
      [
        ['good', [{ name: 'open' }]],
        ['good', [{ name: 'open' }]],
        ['bad', 'server_failed'],
        [undefined, undefined],
      ],
    );
  }
});

test('a list is filtered where another response was due', async (lab) => {
  let form = forms.JSON;
  const server = await lab.scripted((x) => {
    if (x.rpc === 'initialize' || x.rpc?.startsWith('notifications/')) return x.normal();
    if (x.method === 'GET' && x.url.endsWith('legacy')) {
      x.stream();
      return x.res.write('event: endpoint\ndata: /mcp?session=1\n\n');
    }
    x.message ??= { id: 1 };
    return send(x, form);
  });
  const edge = await lab.edge({ servers: [server], location });
  const session = await initialize(edge);

  // The official servers do that to the second of two requests with one id.
  assertClosed(await session.post(toolCall('open', {}, 1)), 1, 'filtered');

  const old = await legacySession(edge, { path: '/mcp?legacy' });
  assertClosed(await old.post({ body: rpc('tools/list', {}, 1) }), 1, 'filtered');

  for (form of [forms.JSON, forms['events in gzip']]) {
    await assertOutcome(await (await session.listen()).done, 'server_failed');
  }

  form = forms['an event'];
  assertClosed(await request(edge, { headers: { accept: '*/*' } }), 1, 'filtered');
});

test('all else in each page stays byte for byte, but the page is private', async (lab) => {
  const page = (tools, hint) =>
    `{ "result" : {"nextCursor":"secret", "tools" : [ ${tools} ],"ttlMs":6e4${hint}},\r\n"id":1}`;
  const kept = '{"n":12345678901234567890.0,"name":"\\u00e9","a":{"name":"secret"}}';
  const PRIVATE = ',"cacheScope":"private"';
  let text;
  const server = await listing(lab, (x) =>
    x.reply(200, text, {
      ...JSON_TYPE,
      'Cache-Control': ['public', 's-maxage=60'],
      'CDN-Cache-Control': 'max-age=60',
      ETag: '"1"',
    }),
  );
  const edge = await lab.edge({ servers: [server], location });

  for (const [sent, wanted] of [
    [page(`${HIDDEN} , ${kept} ,\t${SHOWN}`, ',"cacheScope":"public"'), `${kept} ,\t${SHOWN}`],
    [page(kept, ',"cacheScope":"public"'), kept],
    [page(HIDDEN, ''), ''],
  ]) {
    text = sent;
    const answer = await request(edge, sessionless('tools/list'));
    assert.equal(answer.text, page(wanted, PRIVATE));
    assert.equal(answer.headers['cache-control'], 'private, no-store, no-transform');
    assert.equal(answer.headers['cdn-cache-control'] ?? answer.headers.etag, undefined);
  }
});

test('what is no list passes as it came', async (lab) => {
  const result = {
    content: [{ type: 'text', text: list(1) }],
    structuredContent: JSON.parse(list(1)).result,
  };
  const server = await lab.scripted((x) => {
    if (x.method === 'GET') return x.reply(200, list(1));
    if (x.rpc === 'tools/list') return x.reply(401, 'Log in', { 'WWW-Authenticate': 'Bearer' });
    return x.rpc === 'tools/call' ? x.result(result) : x.normal();
  });
  const edge = await lab.edge({ servers: [server], location });
  const session = await initialize(edge);

  assert.deepEqual((await session.call('open')).message.result, result);
  const { status, text, headers } = await session.post(rpc('tools/list'));
  assert.deepEqual([status, text, headers['www-authenticate']], [401, 'Log in', 'Bearer']);
  assert.equal((await request(edge, { headers: { accept: 'text/html' } })).text, list(1));
});

test('a redirect does not lead a list out of the filter', async (lab) => {
  const server = await lab.scripted((x) => {
    if (x.url !== '/mcp') return send(x, forms.JSON);
    const { cursor } = x.message.params;
    return cursor ? x.reply(200, '', { 'X-Accel-Redirect': cursor }) : x.drop();
  });
  const edge = await lab.edge({
    servers: [server],
    location: `${location} error_page 502 = @plain;`,
    server: `location @plain { rewrite ^ /list break; proxy_pass http://${server.address}; }
      location @routed { mcp workers; rewrite ^ /list break; proxy_pass http://workers; }`,
  });
  const ask = (cursor) => request(edge, { body: rpc('tools/list', { cursor }, 1) });

  await assertFailedCall(await ask('@plain'), 1, 'server_failed');
  await assertFailedCall(await ask(), 1, 'server_failed');
  assertClosed(await ask('@routed'), 1, 'filtered');
});

test('a server cannot switch to a protocol that the rules do not read', async (lab) => {
  const server = await lab.scripted((x) =>
    x.req.socket.end(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n${list(1)}`),
  );
  const edge = await lab.edge({ servers: [server], location });

  await assert.rejects(open(edge, { headers: { accept: '*/*', upgrade: 'websocket' } }));
  await edge.waitForLog(/sent status 101, behind which tools cannot be filtered/);
});
