// What an operator can find out from a log line or an owner, and the warnings of mistakes.
import { adminEdges, api, as, assertError, OWNER, send, stores } from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  proxyPass,
  range,
  request,
  test,
  times,
  toolCall,
} from '../lib/harness.js';
import { stored } from '../lib/stored.js';
import { REDIS, testOn } from '../lib/stores.js';

const onBothStores = testOn(stores);

const labelOf = async (session) => (await session.initializeAnswer.logged()).mcp_session;
const named = (name, user) => ({ ...as(user), params: { clientInfo: { name, version: '1' } } });

onBothStores(
  'lookup and end take the label of the logs, however it is pasted',
  async (lab, start) => {
    const edges = await start({ servers: [await lab.scripted()] });
    const session = await initialize(edges[0]);
    const label = await labelOf(session);
    await stored(lab);
    const found = await api(edges[0], 'lookup', { id: session.id });

    const pasted = [
      ...[label, label.toUpperCase(), ` "${label}",\r\n`, `session: ${label}`].map((text) => ({
        label: text,
      })),
      ...[
        `"${session.id}"`,
        `Mcp-Session-Id: ${session.id}\r\n`,
        `"mcp-session-id": "${session.id}",`,
      ].map((id) => ({ id })),
    ];
    for (const body of pasted) await eventually(() => api(edges.at(-1), 'lookup', body), found);

    assert.deepEqual(await api(edges.at(-1), 'end', { label }), { ended: 1 });
    await assertNotFound(
      await session.call('whoami', {}, { via: edges.at(-1) }),
      'session_revoked',
    );

    const unknown = { label: '0123456789ab' };
    const { state, key } = await api(edges[0], 'lookup', unknown);
    assert.deepEqual([state, key], ['unknown', null]);
    assertError(await send(edges[0], 'end', unknown), 404, 'unknown_session');
    for (const body of [{ label: 'abc' }, { label: '*'.repeat(12) }, { label, id: session.id }]) {
      assertError(await send(edges[0], 'lookup', body), 400, 'bad_request');
    }
  },
);

test('a label is found among many keys, by an edge that never saw the session', async (lab) => {
  const redis = await lab.redis();
  const options = { servers: [await lab.scripted()], redis: redis.patient };
  const [first] = await adminEdges(lab, 1, options);
  const session = await initialize(first, named('editor'));
  await session.delete();
  await eventually(() => redis.keys('*:seen'), []);
  await redis.command('MSET', ...range(20_000).flatMap((i) => [`other:${i}`, '']));

  const [edge] = await adminEdges(lab, 1, options);
  const body = { label: await labelOf(session) };
  const { state, reason, client_name } = await api(edge, 'lookup', body);
  assert.deepEqual([state, reason, client_name], ['ended', 'deleted', 'editor']);

  await redis.command('ACL', 'SETUSER', 'default', '-scan');
  const refused = await send(edge, 'lookup', { label: '0123456789ab' });
  assertError(refused, 503, 'store_unavailable');
  assert.match(refused.json.message, /SCAN/);
});

onBothStores(
  "state=ended lists an owner's endings, with reasons and clients",
  async (lab, start) => {
    const edges = await start({
      servers: [await lab.scripted()],
      location: OWNER,
      upstream: 'mcp_idle_timeout 3s;',
    });
    const open = (name, user) => initialize(edges[0], named(name, user));
    await (await open('shell', 'ann')).delete();
    await api(edges[0], 'end', { id: (await open('agent', 'ann')).id });
    await (await open('other', 'bob')).delete();
    await open('editor', 'ann');

    const endings = async () =>
      (await api(edges.at(-1), 'sessions', { owner: 'ann', state: 'ended' })).sessions;
    await eventually(
      async () =>
        (await endings()).map(({ client_name, reason }) => `${client_name} ${reason}`).sort(),
      ['agent revoked', 'editor idle', 'shell deleted'],
    );
    assert.ok((await endings()).every(({ ended }) => Math.abs(ended - Date.now() / 1000) < 60));
    for (const { key, ended } of await endings()) {
      assert.ok(Math.abs((await api(edges[0], 'lookup', { key })).ended - ended) <= 1);
    }
    for (const body of [{ state: 'ended' }, { state: 'live', owner: 'ann' }]) {
      assertError(await send(edges[0], 'sessions', body), 400, 'bad_request');
    }
  },
);

test("Redis lists an owner's last 100 endings", async (lab) => {
  const [edge] = await stores[REDIS](lab, { servers: [await lab.scripted()], location: OWNER });
  await times(105, async () => (await initialize(edge, as('ann'))).delete(), 4);
  await eventually(
    async () => (await api(edge, 'sessions', { owner: 'ann', state: 'ended' })).sessions.length,
    100,
  );
});

test('an upstream that no location routes to gets a warning', async (lab) => {
  const http = 'upstream unused { server 127.0.0.1:1; mcp_affinity; }';
  const { ok, output } = await lab.checkConfig({ servers: ['127.0.0.1:1'], http });
  assert.ok(ok, output);
  assert.deepEqual(output.match(/(?<=\[warn\] .*upstream )"\w+" has "mcp_affinity"/g), [
    '"unused" has "mcp_affinity"',
  ]);
});

test('a variable that is read before the body gets a warning, once', async (lab) => {
  const edge = await lab.edge({
    servers: [await lab.scripted()],
    http: 'limit_req_zone $mcp_name zone=tools:1m rate=1000r/s;',
    server: `mcp workers;
      location /inspected { mcp_inspect on; limit_req zone=tools burst=9; ${proxyPass()} }
      location /denied { deny all; add_header Tool $mcp_name always; ${proxyPass()} }`,
    location: 'limit_req zone=tools burst=9;',
    log: ['mcp_method'],
  });
  const call = async (path) => (await request(edge, { body: toolCall(), path })).logged();
  const warnings = () => edge.errorLog(/\[warn\].*"\$mcp_\w+" is empty.*mcp_inspect on/).length;

  await Promise.all(['/inspected', '/denied'].map(call));
  await request(edge, { method: 'OPTIONS' });
  assert.equal(warnings(), 0);
  await times(2, () => call('/mcp'));
  assert.equal(warnings(), 1);
});
