// The API of mcp_admin: status, lists, look-ups and endings, on both stores.
import {
  OWNER,
  adminEdges,
  api,
  as,
  assertError,
  send,
  stores,
  upstreamStatus,
} from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  proxyPass,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { allDeletes } from '../lib/idle.js';

const workers = shared((lab) => times(2, () => lab.typescript()));

const labelOf = async (session) => (await session.initializeAnswer.logged()).mcp_session;
const pick = (object, ...names) => names.map((name) => object[name]);

const known = (edge, { id }) =>
  waitFor(async () => (await api(edge, 'lookup', { id })).state !== 'unknown');

async function pages(read) {
  const all = [];
  for (let cursor = 0; cursor !== null; cursor = all.at(-1).next) all.push(await read(cursor));
  return all.map((page) => page.sessions);
}

for (const [store, start] of Object.entries(stores)) {
  test(`${store}: a look-up says where a session is, then why it ended`, async (lab) => {
    const servers = await workers();
    const edges = await start(lab, { servers, location: OWNER });
    const far = edges.at(-1);
    const name = '"Zoë" \\ <b>';
    const params = { clientInfo: { name, version: '1' } };
    const session = await initialize(edges[0], { ...as('ann'), params });
    const { server } = await session.whoami();
    await known(far, session);

    const { key, created, explanation, ...live } = await api(far, 'lookup', { id: session.id });
    assert.deepEqual(live, {
      label: await labelOf(session),
      state: 'live',
      reason: null,
      server: servers.find((backend) => backend.name === server).address,
      moves: 0,
      owned: true,
      legacy: false,
      client_name: name,
      protocol_version: '2025-11-25',
      location: '/mcp',
      outcome: null,
      certain: true,
    });
    assert.ok(key.startsWith(live.label) && Math.abs(created - Date.now() / 1000) < 90);
    assert.match(explanation, /is live/);
    assert.equal((await api(far, 'lookup', { key: key.toUpperCase() })).key, key);
    assert.equal((await api(far, 'lookup', { id: ` ${session.id}\r\n` })).key, key);

    await session.delete();
    const ending = async () => (await upstreamStatus(far)).endings[0] ?? {};
    await eventually(async () => pick(await ending(), 'key', 'reason'), [key, 'deleted']);
    assert.deepEqual(
      pick(await api(far, 'lookup', { key }), 'state', 'reason', 'outcome', 'explanation'),
      ['ended', 'deleted', 'session_deleted', 'Its client deleted it.'],
    );
  });

  test(`${store}: ending a session closes its stream and deletes it once`, async (lab) => {
    const servers = await workers();
    const edges = await start(lab, { servers });
    const [doomed, bystander] = await times(2, () => initialize(edges[0]));
    const { session: backendId } = await doomed.whoami();
    const stream = await doomed.listen();
    await known(edges.at(-1), doomed);

    assert.deepEqual(await api(edges.at(-1), 'end', { id: doomed.id }), { ended: 1 });
    assert.equal((await stream.done).state, 'ended');
    for (const via of edges) {
      await waitFor(async () => (await upstreamStatus(via)).endings[0]?.reason === 'revoked');
      await assertNotFound(await doomed.call('whoami', {}, { via }), 'session_revoked');
    }
    assert.deepEqual(await api(edges[0], 'end', { id: doomed.id }), { ended: 0 });
    assertError(await send(edges[0], 'end', { key: '1'.repeat(32) }), 404, 'unknown_session');

    await bystander.whoami();
    await eventually(() => allDeletes(servers).map(({ session }) => session), [backendId]);
    assert.equal(edges.at(-1).errorLog(`mcp admin ended`).length, 1);
    assert.deepEqual(edges.at(-1).errorLog(doomed.id), []);
  });

  test(`${store}: pages show every session, and an owner's can all be ended`, async (lab) => {
    const server = await lab.scripted();
    const edges = await start(lab, { servers: [server], location: OWNER });
    const far = edges.at(-1);
    const sessions = await times(170, (i) => initialize(edges[0], as(i < 140 ? 'zoe' : 'bob')), 8);
    await eventually(async () => (await upstreamStatus(far)).live, 170);
    const labels = (list) => [...new Set(list.flat().map(({ label }) => label))].sort();
    const created = () => edges[0].accessLog({ mcp_outcome: 'created' });
    await eventually(() => created().length, 170);

    const all = await pages((cursor) => api(far, `sessions&limit=20&cursor=${cursor}`));
    assert.deepEqual(
      labels(all),
      created()
        .map((entry) => entry.mcp_session)
        .sort(),
    );
    assert.ok(all.length > 4 && all.every((page) => page.length < 40));
    assert.ok(all.slice(0, -1).every((page) => page.length >= 20));
    assert.ok(!sessions.some(({ id }) => JSON.stringify(all).includes(id)));

    const owned = (owner) => pages((cursor) => api(far, 'sessions', { owner, cursor, limit: 50 }));
    assert.equal(labels(await owned('zoe')).length, 140);

    assert.deepEqual(await api(far, 'end_owner', { owner: 'zoe' }), { ended: 140 });
    assert.deepEqual(await api(far, 'end_owner', { owner: 'zoe' }), { ended: 0 });
    assert.deepEqual(labels(await owned('bob')), labels((await api(far, 'sessions')).sessions));
    await assertNotFound(await sessions[0].call('whoami', {}, { via: far }), 'session_revoked');
    await sessions[169].whoami();
    await eventually(() => server.deletes().length, 140);
    await eventually(async () => (await upstreamStatus(edges[0])).live, 30);
    assert.equal((await upstreamStatus(edges[0])).endings.length, 50);
  });

  test(`${store}: a dormant session is listed, and once ended stays so`, async (lab) => {
    const servers = await workers();
    const upstream = 'mcp_idle_timeout 1s; mcp_recover on;';
    const edges = await start(lab, { servers, upstream, location: OWNER });
    const session = await initialize(edges, as('ann'));

    // looking at a session must not keep it alive
    const look = () => api(edges[0], 'lookup', { id: session.id });
    await eventually(async () => pick(await look(), 'state', 'reason'), ['dormant', 'idle']);
    assert.match((await look()).explanation, /mcp_idle_timeout.*brings it back/);
    const [listed] = (await api(edges.at(-1), 'sessions')).sessions;
    assert.deepEqual(pick(listed, 'label', 'state'), [await labelOf(session), 'dormant']);
    await eventually(() => allDeletes(servers).length, 1);

    assert.deepEqual(await api(edges[0], 'end_owner', { owner: 'ann' }), { ended: 1 });
    await assertNotFound(await session.call('whoami', {}, { via: edges[0] }), 'session_revoked');
    assert.equal(allDeletes(servers).length, 1);
  });
}

test('an id with no record gets the outcome that its client gets', async (lab) => {
  const options = { servers: await workers(), location: OWNER };
  const [edge] = await adminEdges(lab, 1, { ...options, secrets: [lab.secret()] });
  const [stranger] = await adminEdges(lab, 1, options);
  const session = await initialize(edge, as('ann'));
  const at = session.id.length - 8;
  const altered =
    session.id.slice(0, at) + (session.id[at] === 'A' ? 'B' : 'A') + session.id.slice(at + 1);

  const ids = {
    id_malformed: 'nonsense',
    id_unknown_key: (await initialize(stranger, as('ann'))).id,
    id_forged_or_foreign: altered,
  };
  for (const [outcome, id] of Object.entries(ids)) {
    await assertNotFound(await session.with({ id }).call('whoami'), outcome);
    const found = await api(edge, 'lookup', { id, owner: 'ann' });
    assert.deepEqual(pick(found, 'state', 'outcome'), ['unknown', outcome]);
  }

  await edge.restart({ http: 'mcp_state_path off;' });
  const forgotten = await api(edge, 'lookup', { id: session.id, owner: 'ann' });
  assert.deepEqual(pick(forgotten, 'state', 'outcome'), ['unknown', null]);
  await session.whoami();
});

test('while Redis is down, nothing is changed and nothing is claimed', async (lab) => {
  const servers = await workers();
  const redis = await lab.redis();
  const [edge] = await adminEdges(lab, 1, { servers, redis, location: OWNER });
  const session = await initialize(edge, as('ann'));
  await redis.kill();
  await eventually(async () => (await upstreamStatus(edge)).store.up, false);

  const refused = [
    ['sessions', {}],
    ['lookup', { key: '1'.repeat(32) }],
    ['end', { id: session.id }],
    ['end_owner', { owner: 'ann' }],
    ['drain', { server: servers[0].address }],
  ];
  for (const call of refused) assertError(await send(edge, ...call), 503, 'store_unavailable');

  const cached = await api(edge, 'lookup', { id: session.id });
  assert.deepEqual(pick(cached, 'state', 'certain'), ['live', false]);
  await session.whoami();
});

test('with several upstreams, a request names one', async (lab) => {
  const [server] = await workers();
  const config = (edge) => `
    upstream workers { server ${server.address}; mcp_affinity; }
    upstream other { server ${server.address}; mcp_affinity stateless; }
    server {
      ${edge.listen}
      location /mcp { mcp workers; ${proxyPass()} }
      location /other { mcp other; ${proxyPass('http://other')} }
      location /admin { mcp_admin write; }
    }`;
  const edge = await lab.edge({ config });
  const { id } = await initialize(edge);
  await api(edge, 'drain', { upstream: 'other', server: server.address, move: true });

  const { upstreams } = await api(edge, 'status');
  assert.deepEqual(
    upstreams.map((up) => [...pick(up, 'upstream', 'mode', 'live'), up.servers[0].drain]),
    [
      ['workers', 'stateful', 1, 'serving'],
      ['other', 'stateless', 0, 'moving'],
    ],
  );
  assertError(await send(edge, 'lookup', { id }), 400, 'bad_request');
  assertError(await send(edge, 'lookup', { id, upstream: 'none' }), 404, 'unknown_upstream');
  assert.equal((await api(edge, 'lookup', { id, upstream: 'workers' })).state, 'live');
  assert.equal((await api(edge, 'sessions&upstream=%77orkers')).sessions.length, 1);
  assert.deepEqual((await api(edge, 'sessions&upstream=other')).sessions, []);
});
