// mcp_recover notify tells wherever Redis cannot say that no tool was called.
import { notification, rpc } from '../lib/client.js';
import { assert, initialize, needsReleased, test, waitFor } from '../lib/harness.js';
import { assertNotice } from '../lib/notice.js';
import { callPast } from '../lib/outages.js';
import { loseSessions, received } from '../lib/recovery.js';
import { evict, EVICTING, PREFIX, setUp, setUpRelayed, untilKeys } from '../lib/store-faults.js';

const upstream = 'mcp_recover notify;';

async function storedRecord(redis) {
  const [key] = await redis.keys(`${PREFIX}s:*`);
  return key && redis.command('GET', key);
}

/** The first edge reaches Redis through a relay, and has opened the session. */
async function behindRelay(lab, timeout) {
  const { redis, server, relay, near, far } = await setUpRelayed(lab, timeout, { upstream });
  const session = await initialize(near);
  await untilKeys(redis, 's:*', 1);
  return { redis, server, relay, near, far, session };
}

async function assertTold(server, session, via) {
  loseSessions(server);
  assertNotice(await callPast('store_unavailable', () => session.call('wipe', {}, { via })));
  assert.ok((await session.whoami({ via })).server);
}

test('Redis has a first call before its server does, so kill -9 of nginx loses nothing', async (lab) => {
  const { redis, server, relay, near, far, session } = await behindRelay(lab, '30s');
  const before = await storedRecord(redis);
  const held = relay.hold('put');
  const call = session.call('use_env').catch(() => 'cut');
  await held.reached();
  await waitFor(async () => (await storedRecord(redis)) !== before, 'the write');
  assert.deepEqual(received(server, 'tools/call'), []);

  server.handler = () => {};
  held.release();
  await waitFor(() => received(server, 'tools/call').length, 'the call');
  await near.kill();
  assert.equal(await call, 'cut');
  await assertTold(server, session, far);
});

for (const [what, wrap, status] of [
  ['a tool call', (message) => message, 202],
  ['a batch of them', (message) => [message], 202],
  ['one beside a ping', (message) => [message, rpc('ping')], 200],
]) {
  test(`${what} with no id does not take the notice, even for a moment`, async (lab) => {
    const { redis, server, relay, near, far } = await setUpRelayed(lab, '2s', { upstream });
    const session = await initialize(far);
    await untilKeys(redis, 's:*', 1);
    await session.call('use_env');
    loseSessions(server);
    await session.post(rpc('ping'));

    relay.hold('put');
    const mute = wrap(notification('tools/call', { name: 'wipe' }));
    assert.equal((await session.post(mute, { via: near })).status, status);
    assertNotice(await session.call('wipe'));
    assert.equal(received(server, 'tools/call').length, 1);
  });
}

for (const fate of ['stays cut off', 'is killed', 'returns']) {
  test(`a first call runs while Redis is away, and is told of if its edge ${fate}`, async (lab) => {
    const { server, relay, near, far, session } = await behindRelay(lab, '1s');
    relay.cut();
    assert.ok((await session.call('use_env')).value);

    if (fate === 'is killed') await near.kill();
    loseSessions(server);
    if (fate === 'returns') {
      await session.post(rpc('ping'), { via: far });
      relay.mend();
      await near.waitForLog('mcp store "workers" is up', 2);
    }
    await assertTold(server, session, far);
    relay.mend();
  });
}

test('a record that is written back after an eviction no longer vouches for its session', async (lab) => {
  const { redis, server, edges, options } = await setUp(lab, {
    count: 1,
    store: EVICTING,
    upstream,
  });
  const session = await initialize(edges);
  await untilKeys(redis, 's:*', 1);

  // the only copy is out of reach while another edge routes a call by the id
  edges[0].freeze();
  await evict(redis, 's:*');
  const [other] = await lab.edges(1, options);
  assert.ok((await session.call('use_env', {}, { via: other })).value);
  const rebuilt = await waitFor(() => storedRecord(redis), 'the rebuilt record');
  edges[0].thaw();
  await waitFor(async () => (await storedRecord(redis)) !== rebuilt, 'the write-back');

  await assertTold(server, session, edges[0]);
});

test('a record that is written after another edge has served its session does not vouch for it', async (lab) => {
  const { redis, server, relay, near, far } = await setUpRelayed(lab, '30s', { upstream });

  const release = relay.delay();
  const session = await initialize([near, far]);
  const rebuilt = await waitFor(() => storedRecord(redis), 'the rebuilt record');
  release();
  await waitFor(async () => (await storedRecord(redis)) !== rebuilt, 'the first write');

  await assertTold(server, session, near);
});

test('later calls change no record', async (lab) => {
  const { redis, edges } = await setUp(lab, { upstream });
  const session = await initialize(edges[0]);
  for (const via of [...edges, ...edges]) await session.whoami({ via });
  const settled = await storedRecord(redis);
  for (const via of [...edges, ...edges]) await session.whoami({ via });
  assert.equal(await storedRecord(redis), settled);
});

test('the last release and this one serve the same sessions', needsReleased, async (lab) => {
  const { redis, server, edges, options } = await setUp(lab, { count: 1, upstream });
  const [old] = await lab.edges(1, { ...options, released: true, upstream: 'mcp_recover on;' });
  const session = await initialize(old);
  await session.call('use_env');
  await untilKeys(redis, 's:*', 1);
  await assertTold(server, session, edges[0]);
  assert.ok((await session.whoami({ via: old })).server);

  // it replays nothing of what it does not know, and its move is noticed
  const before = server.requests.length;
  loseSessions(server);
  assert.ok((await session.post(rpc('ping'), { via: old })).message.result);
  assert.deepEqual(
    server.requests.slice(before).flatMap(({ rpc }) => rpc ?? []),
    ['ping', 'initialize', 'notifications/initialized', 'ping'],
  );
  assertNotice(await session.call('wipe', {}, { via: edges[0] }));
});
