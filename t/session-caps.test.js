// mcp_max_sessions, with and without "evict".
import {
  assert,
  assertFailedCall,
  assertNotFound,
  assertRefusal,
  initialize,
  initializeRequest,
  request,
  rpc,
  Session,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from './lib/harness.js';
import { loseSessions, onBothStores, placed, received, startEdges } from './lib/recovery.js';

const pair = shared((lab) => times(2, () => lab.typescript()));

const cap = (limits, recover = 'off') => `mcp_max_sessions ${limits}; mcp_recover ${recover};`;

const knock = (edge, options) => request(edge, { body: initializeRequest(), ...options });

const user = (name) => ({ headers: { 'x-user': name } });

async function assertTurnedAway(answer, status, outcome) {
  await assertRefusal(answer, status, outcome);
  assert.ok(Number(answer.headers['retry-after']) > 0);
  assert.equal(answer.sessionId, undefined);
}

/** The most sessions that a server held at one time. */
function peak({ ledger }) {
  const closes = ledger.events('close').map(({ time }) => time);
  const held = ({ time }, i) => i + 1 - closes.filter((closed) => closed <= time).length;
  return Math.max(...ledger.events('open').map(held));
}

onBothStores('per_server is exact on one edge, and a DELETE makes room', async (_, start) => {
  const servers = await pair();
  const [edge] = await start({ servers, upstream: cap('per_server=3') });
  const answers = await times(30, () => knock(edge));
  const refused = answers.filter(({ status }) => status !== 200);

  assert.deepEqual(servers.map(peak), [3, 3]);
  assert.equal(refused.length, 24);
  for (const answer of refused) await assertTurnedAway(answer, 503, 'servers_full');

  await new Session(edge, { id: answers.find(({ status }) => status === 200).sessionId }).delete();
  assert.equal((await knock(edge)).status, 200);
  assert.equal((await knock(edge)).status, 503);
});

test('per_server settles across edges within 2 s', async (lab) => {
  const server = await lab.scripted();
  const options = { servers: [server], upstream: cap('per_server=4') };
  const edges = await startEdges(lab, await lab.redis(), options);
  const sessions = await times(4, (i) => initialize(edges[i % 2]));

  await sleep(2000);
  for (const edge of edges) await assertTurnedAway(await knock(edge), 503, 'servers_full');
  await sessions[0].delete();
  await waitFor(async () => (await knock(edges[1])).status === 200);
});

onBothStores('per_client counts by address, or by owner', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({
    servers: [server],
    upstream: cap('per_client=2'),
    location: 'mcp_owner $http_x_user;',
  });
  const clients = [{}, { localAddress: '127.0.0.2' }, user('alice'), user('bob')];

  for (const client of clients) {
    const answers = await times(12, (i) => knock(edges[i % edges.length], client));
    const refused = answers.filter(({ status }) => status !== 200);
    assert.equal(refused.length, 10);
    await assertTurnedAway(refused[0], 429, 'client_limit');
  }
  assert.equal((await knock(edges[0], { ...user('bob'), localAddress: '127.0.0.3' })).status, 429);
  assert.equal(server.requests.length, 8);
});

onBothStores('an initialize that fails takes no room', async (lab, start) => {
  const server = await lab.scripted();
  const [edge] = await start({ servers: [server], upstream: cap('per_server=1 per_client=1') });

  for (const fault of [(exchange) => exchange.reply(400), (exchange) => exchange.drop()]) {
    server.handler = fault;
    await (await knock(edge)).logged();
  }
  server.handler = (exchange) => exchange.normal();
  assert.equal((await knock(edge)).status, 200);
  assert.equal(server.requests.length, 3);
});

for (const [scope, abandoned] of [
  ['per_server', 25],
  ['per_client', 78],
]) {
  onBothStores(`${scope} evict: of ${abandoned} abandoned, 5 stay`, async (_, start) => {
    const [server] = await pair();
    const [edge] = await start({ servers: [server], upstream: cap(`${scope}=5 evict`) });
    const sessions = await times(abandoned, () => initialize(edge), 1);

    assert.equal(peak(server), 5);
    assert.deepEqual(
      server.ledger.deletes().map(({ session }) => session),
      server.ledger.opened().slice(0, -5),
    );
    await assertNotFound(await sessions[0].call(), 'session_evicted');
  });

  onBothStores(`${scope} evict: a busy session is never the victim`, async (_, start) => {
    const [server] = await pair();
    const edges = await start({ servers: [server], upstream: cap(`${scope}=3 evict`) });
    const [caller, listener, idler] = await times(3, () => placed(edges[0], [server]), 1);
    const far = { via: edges.at(-1) };
    const tag = caller.backendId;
    const running = caller.session.call('block', { tag }, far);
    const stream = await listener.session.listen(far);
    await waitFor(() => server.ledger.calls({ tag })[0]);
    await (await idler.session.call()).logged();

    const newcomer = await initialize(edges[0]);
    await newcomer.listen(far);
    const [status, outcome] =
      scope === 'per_server' ? [503, 'servers_full'] : [429, 'client_limit'];
    await assertTurnedAway(await knock(edges[0]), status, outcome);

    assert.deepEqual(
      server.ledger.deletes().map(({ session }) => session),
      [idler.backendId],
    );
    server.release(tag);
    assert.equal((await running).value.session, caller.backendId);
    assert.equal(stream.state, 'open');
  });
}

onBothStores("evict takes the client's own longest-idle session", async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({
    servers: [server],
    upstream: cap('per_client=2 evict'),
    location: 'mcp_owner $http_x_user;',
  });
  await initialize(edges, user('bob'));
  const [older, newer] = await times(2, () => placed(edges, [server], user('alice')), 1);
  await older.session.whoami({ via: edges.at(-1) });

  await initialize(edges[0], user('alice'));
  assert.deepEqual(
    server.deletes().map(({ session }) => session),
    [newer.backendId],
  );
});

test("evict finds the client's session behind thousands of other clients'", async (lab) => {
  const server = await lab.scripted();
  const [edge] = await startEdges(lab, undefined, {
    servers: [server],
    upstream: cap('per_client=1 evict'),
    location: 'mcp_owner $http_x_user;',
  });
  await times(10_100, (i) => knock(edge, user(`user${i}`)), 32);
  const { backendId } = await placed([edge], [server], user('alice'));

  assert.equal((await knock(edge, user('alice'))).status, 200);
  assert.deepEqual(
    server.deletes().map(({ session }) => session),
    [backendId],
  );
});

onBothStores("an initialize waits for the victim's DELETE", async (lab, start) => {
  const server = await lab.scripted(async (exchange) => {
    if (exchange.method === 'DELETE') await sleep(300);
    exchange.answered = Date.now();
    exchange.normal();
  });
  const [edge] = await start({ servers: [server], upstream: cap('per_server=1 evict') });
  await times(2, () => initialize(edge), 1);
  assert.ok(server.deletes()[0].answered <= received(server, 'initialize')[1].time);
});

onBothStores('with recovery, evicted sessions take turns within the cap', async (_, start) => {
  const [server] = await pair();
  const [edge] = await start({ servers: [server], upstream: cap('per_server=2 evict', 'on') });
  const sessions = await times(4, () => initialize(edge), 1);

  for (const session of sessions) await session.whoami();
  assert.equal(server.ledger.opened().length, 8);
  assert.equal(peak(server), 2);
});

onBothStores('a lost session keeps its place on a full server', async (lab, start) => {
  const server = await lab.scripted();
  const upstream = cap('per_server=1 per_client=1', 'on');
  const { session, backendId } = await placed(await start({ servers: [server], upstream }), [
    server,
  ]);

  loseSessions(server);
  assert.notEqual((await session.whoami()).session, backendId);
});

for (const affinity of ['', 'shared']) {
  onBothStores(
    `a dormant ${affinity || 'ordinary'} session wakes within the cap`,
    async (lab, start) => {
      const server = await lab.scripted();
      const upstream = `${cap('per_client=1', 'on')} mcp_idle_timeout 1s;`;
      const [edge] = await start({ servers: [server], affinity, upstream });
      const dormant = await initialize(edge);
      const awake = dormant.with({ id: await waitFor(async () => (await knock(edge)).sessionId) });

      await assertFailedCall(await dormant.post(rpc('ping', {}, 7)), 7, 'recovery_failed');
      await awake.delete();
      await waitFor(async () => (await dormant.call()).message.result);
      assert.equal((await knock(edge)).status, 429);
    },
  );
}
