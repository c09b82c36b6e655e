// The HTTP+SSE transport of 2024-11-05: a session is its stream.
import { as, OWNER } from '../lib/admin.js';
import { legacyGet, legacySession, nodeServer } from '../lib/generations.js';
import {
  assert,
  assertCleanRun,
  assertNotFound,
  assertOutcome,
  assertRefusal,
  initializeRequest,
  notification,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { endsStored } from '../lib/stored.js';
import { bothStores } from '../lib/stores.js';

const workers = shared((lab) => times(3, () => nodeServer(lab, 'legacy')));

for (const [name, start] of Object.entries(bothStores())) {
  test(`official clients stay with their stream's server on ${name}`, async (lab) => {
    const servers = await workers();
    const edges = await start(lab, { servers, workers: 2 });
    const plan = { legacySse: true, terminate: false, sessions: 15, calls: 3 };
    const reports = await Promise.all(
      ['typescript', 'typescript2', 'python'].map((sdk) =>
        lab.load(edges, { ...plan, sdk }).finish(),
      ),
    );
    for (const report of reports) {
      assertCleanRun(report, 15);
      assert.deepEqual(report.httpFailures, []);
    }
    for (const { ledger } of servers) {
      assert.ok(ledger.opened().length > 0);
      await waitFor(() => ledger.live().length === 0, 'the sessions to close');
      assert.deepEqual(ledger.deletes(), []);
    }
  });

  test(`a session ends with its stream on ${name}`, async (lab) => {
    const edges = await start(lab, { servers: await workers() });
    const session = await legacySession(edges);
    await session.call();
    session.stream.close();
    await session.stream.logged();
    await endsStored(lab);
    for (const via of edges) {
      await waitFor(async () => (await session.post({ via })).reason === 'session_closed');
      await assertNotFound(await session.post({ via }), 'session_closed');
    }
  });

  test(`another owner's POST is refused on ${name}`, async (lab) => {
    const servers = await workers();
    const edges = await start(lab, { servers, location: OWNER });
    const session = await legacySession(edges, as('ann'));
    for (const via of edges) {
      for (const other of [as('bob'), { headers: {} }]) {
        await assertNotFound(await session.post({ via, ...other }), 'id_forged_or_foreign');
      }
      await session.call({ via });
      await assertNotFound(await session.post({ via, ...as('bob') }), 'id_forged_or_foreign');
    }
    assert.equal(servers.flatMap(({ ledger }) => ledger.calls()).length, edges.length);
  });

  test(`a stream over per_server gets 503 and is never parked on ${name}`, async (lab) => {
    const [server] = await workers();
    const edges = await start(lab, {
      servers: [server],
      upstream: 'mcp_max_streams per_server=2;',
    });
    const held = await times(2, () => legacySession(edges), 1);
    const refused = await (await legacyGet(edges.at(-1))).done;
    await assertRefusal(refused, 503, 'stream_refused');
    assert.ok(refused.headers['retry-after']);
    assert.equal(server.ledger.opened().length, 2);

    held[0].stream.close();
    await waitFor(async () => (await legacyGet(edges.at(-1))).status === 200, 'a free slot');
    await held[1].call();
  });

  test(`an idle session ends, and one in use does not, on ${name}`, async (lab) => {
    const [server] = await workers();
    const edges = await start(lab, { servers: [server], upstream: 'mcp_idle_timeout 1s;' });
    const busy = await legacySession(edges);
    const started = Date.now();
    const idle = await legacySession(edges);
    await waitFor(async () => {
      const body = notification('notifications/initialized');
      assert.equal((await busy.post({ body, via: edges.at(-1) })).status, 202);
      return idle.stream.state !== 'open';
    }, 'the idle stream to end');

    assert.ok(Date.now() - started >= 1000);
    assert.equal(idle.stream.state, 'ended');
    await assertNotFound(await idle.post({ via: edges[0] }), 'session_idle');
    const { session } = await busy.call();
    await waitFor(() => server.ledger.live().join() === session, 'the backend to free it');
    assert.deepEqual(server.ledger.deletes(), []);
  });
}

test('an initialize belongs to the stream, and the session caps count the stream', async (lab) => {
  const [server] = await workers();
  const edge = await lab.edge({
    servers: [server],
    upstream: 'mcp_max_sessions per_server=2 per_client=1;',
    location: OWNER,
  });
  const session = await legacySession(edge, as('ann'));
  await assertOutcome(await session.post({ body: initializeRequest() }), 'routed');
  await assertRefusal(await (await legacyGet(edge, as('ann'))).done, 429, 'client_limit');
  await legacySession(edge, as('bob'));
  await assertRefusal(await (await legacyGet(edge, as('eve'))).done, 503, 'servers_full');
  assert.equal(server.ledger.opened().length, 2);
});

test("over per_client, the client's oldest stream ends", async (lab) => {
  const edge = await lab.edge({
    servers: await workers(),
    upstream: 'mcp_max_streams per_client=1;',
  });
  const [older, newer] = await times(2, () => legacySession(edge), 1);
  await waitFor(() => older.stream.state === 'ended');
  await assertOutcome(older.stream, 'stream_limit');
  await newer.call();
});

test('a stream goes to a server that has a free slot, or that is alive', async (lab) => {
  const dead = await lab.scripted();
  await dead.kill();
  const servers = [dead, ...(await workers())];
  const edge = await lab.edge({ servers, upstream: 'mcp_max_streams per_server=1;' });
  const names = await times(3, async () => (await (await legacySession(edge)).call()).server, 1);
  assert.equal(new Set(names).size, 3);
});

test('a quiet stream gets heartbeats, and is neither parked nor cut', async (lab) => {
  const [server] = await workers();
  const edge = await lab.edge({
    servers: [server],
    upstream: 'mcp_stream_idle_timeout 1s;',
    location: 'mcp_heartbeat 1s; proxy_read_timeout 1s;',
  });
  const session = await legacySession(edge);
  await waitFor(() => session.stream.comments.length >= 3, 'three heartbeats');
  await session.call();
  assert.deepEqual(server.ledger.streams(), { open: 1, peak: 1, total: 1 });
});

test('a session outlives a reload and a new secret', async (lab) => {
  const edge = await lab.edge({ servers: await workers(), secrets: [lab.secret('old')] });
  const session = await legacySession(edge);
  const before = await session.call();
  await edge.reload({ secrets: [lab.secret('new'), lab.secret('old')] });
  assert.deepEqual(await session.call(), before);
  session.stream.close();
  await waitFor(() => edge.allWorkers().length === 1, 'the old worker to exit');
});

test('POSTs through another edge are routed while Redis is down', async (lab) => {
  const redis = await lab.redis();
  const edges = await lab.edges(2, { servers: await workers(), redis });
  const earlier = await legacySession(edges);
  await redis.kill();
  for (const session of [earlier, await legacySession(edges)]) {
    const answers = await times(4, () => session.call(), 1);
    assert.equal(new Set(answers.map((answer) => answer.session)).size, 1);
  }
});

test('a session that its server has lost is ended, and never replayed', async (lab) => {
  const server = await nodeServer(lab, 'legacy');
  const edge = await lab.edge({ servers: [server], upstream: 'mcp_recover on;' });
  const forgotten = await legacySession(edge);
  await server.control('forget');
  await assertNotFound(await forgotten.post(), 'session_lost');
  await waitFor(() => forgotten.stream.state === 'ended');

  const killed = await legacySession(edge);
  await server.restart();
  await waitFor(() => killed.stream.state === 'ended');
  await assertNotFound(await killed.post(), 'session_closed');
  assert.equal(server.ledger.opened().length, 2);
});

test("a backend's refusal of the GET passes with its headers", async (lab) => {
  const servers = [await nodeServer(lab, 'legacy', { tokens: ['good'] })];
  const edge = await lab.edge({ servers });
  const answer = await (await legacyGet(edge)).done;
  assert.equal(answer.status, 401);
  assert.equal(answer.headers['www-authenticate'], 'Bearer error="invalid_token"');
  await (await legacySession(edge, { token: 'good' })).call();
});
