// Steps of Redis's clock and of an edge's.
import { fakeClock } from '../lib/clock.js';
import {
  assert,
  eventually,
  initialize,
  initializeRequest,
  request,
  Session,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { redisRelay } from '../lib/redis-relay.js';
import { deleted, PREFIX, setUp, untilKeys } from '../lib/store-faults.js';

const HOUR = 3600;

// Some rented services allow neither command in a script.
const RENTED = 'rename-command TIME ""\nrename-command INFO ""';

for (const [step, config] of [[HOUR], [-HOUR], [HOUR, RENTED], [-HOUR, RENTED]]) {
  const how = `${step} s${config ? ', without TIME and INFO' : ''}`;

  test(`after Redis's clock steps by ${how}, only idle sessions are reaped`, async (lab) => {
    const clock = fakeClock(lab);
    const upstream = 'mcp_idle_timeout 3s;';
    const { server, edges } = await setUp(lab, { store: { ...clock.options, config }, upstream });
    const listeners = await times(6, (i) => initialize(edges[i % 2]));
    const streams = await times(6, (i) => listeners[i].listen());
    const idle = await (await initialize(edges[0])).whoami();

    clock.set(step);
    await edges[0].waitForLog(/Redis's clock has stepped by -?3[56]\d\d s/);
    const later = await (await initialize(edges[1])).whoami();
    await waitFor(() => server.deletes().length >= 2, 'two DELETEs', 30_000);

    assert.deepEqual(deleted(server).sort(), [idle.session, later.session].sort());
    assert.ok(streams.every(({ state }) => state === 'open'));
    for (const session of listeners) await session.whoami();
  });
}

test('a step forward does not age the sessions that no edge has cached', async (lab) => {
  const clock = fakeClock(lab);
  const {
    redis,
    server,
    edges: [opener, edge],
  } = await setUp(lab, { store: clock.options });
  const session = (await initialize(opener)).with({ via: edge });
  await untilKeys(redis, 's:*', 1);
  await opener.stop();

  clock.set(HOUR);
  await edge.waitForLog('has stepped');
  await redis.command('HINCRBY', `${PREFIX}meta`, 'epoch', -60_000);
  const monitor = await redis.monitor();
  await waitFor(() => monitor.length > 10, 'some syncs');
  await session.whoami();
  assert.deepEqual(deleted(server), []);
});

test('a Redis that was frozen is not taken to have stepped for good', async (lab) => {
  const { redis, edges, options } = await setUp(lab, { count: 1 });
  await edges[0].reload({ ...options, redis: redis.url });
  await initialize(edges);
  const since = Date.now();
  redis.freeze();
  await waitFor(() => Date.now() > since + 6000, 'the length of the fault');
  redis.thaw();

  await edges[0].waitForLog('is up', 2);
  await eventually(() => redis.command('HGET', `${PREFIX}meta`, 'skew'), '0');
  assert.deepEqual(edges[0].errorLog('has stepped'), []);
});

for (const behind of [7, HOUR]) {
  test(`an id from an edge that is ${behind} s behind routes before its record is there`, async (lab) => {
    const clock = fakeClock(lab);
    const {
      redis,
      edges: [other],
      options,
    } = await setUp(lab, { count: 1 });
    const relay = await redisRelay(lab, redis);
    const [late] = await lab.edges(1, {
      ...options,
      ...clock.options,
      redis: `${relay.url} timeout=5s`,
    });
    await redis.command('HINCRBY', `${PREFIX}meta`, 'epoch', -2 * HOUR * 1000);
    const started = Date.now();
    await waitFor(() => Date.now() > started + 8000, 'the other edge to be older than such an id');

    clock.set(-behind);
    relay.cut();
    const { sessionId: id } = await request(late, { body: initializeRequest() });
    await new Session(other, { id }).whoami();
    relay.mend();
  });
}
