// What the module finds out about Redis and tells its operator, and what an idle edge costs.
import fs from 'node:fs';
import { api, upstreamStatus } from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  repoPath,
  test,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { redisRelay } from '../lib/redis-relay.js';
import { errorsSent, info } from '../lib/redis-topologies.js';
import { allUp, changes } from '../lib/redis-traffic.js';
import { deleted, PREFIX, setUp } from '../lib/store-faults.js';

const problems = async (edge) => (await upstreamStatus(edge)).store.problems.join('\n');

async function denying(lab, rules) {
  const { redis, options } = await setUp(lab, { count: 0, workers: 2 });
  await redis.command('ACL', 'SETUSER', 'mcp', 'on', '>pw', '~*', '+@all', ...rules);
  const url = `redis://mcp@${redis.address} password_file=${lab.file('password', 'pw\n')} timeout=5s`;
  return { redis, edge: await lab.edge({ ...options, redis: url }) };
}

const errors = async (redis) => Number(await info(redis, 'total_error_replies'));

/** Opens sessions until Redis has sent many more errors, each a chance to flap. */
async function keepFailing(redis, edge, count = errors) {
  const [before, since] = [await count(redis), Date.now()];
  await waitFor(
    async () => {
      await initialize(edge);
      return (await count(redis)) > before + 6 && Date.now() > since + 3000;
    },
    'more errors',
    30_000,
  );
}

for (const [command, ...also] of [['PEXPIREAT', '-TIME'], ['SADD']]) {
  test(`an ACL without ${command} is named once, and the store stays down`, async (lab) => {
    const { redis, edge } = await denying(lab, [`-${command}`, ...also]);
    await keepFailing(redis, edge);

    assert.match(await problems(edge), new RegExp(`in its user's ACL: ${command}$`));
    assert.equal(edge.errorLog('refuses commands').length, 1);
    assert.match(changes(edge).join(), /^(up,)?down$/);

    await redis.command('ACL', 'SETUSER', 'mcp', '+@all');
    await allUp([edge]);
    await eventually(() => problems(edge), '');
  });
}

test('a check that the ACL forbids is skipped', async (lab) => {
  const { redis, edge } = await denying(lab, ['-INFO']);
  await allUp([edge]);
  await waitFor(async () => (await redis.command('ACL', 'LOG')).length, 'the check');
  await (await initialize(edge)).whoami();
  assert.equal(await problems(edge), '');
  assert.deepEqual(changes(edge), ['up']);
});

test('the check tries every command of every script', () => {
  const dir = repoPath('src/store/lua');
  const read = (name) => fs.readFileSync(`${dir}/${name}`, 'utf8');
  const called = fs
    .readdirSync(dir)
    .flatMap((name) => [...read(name).matchAll(/(?:call|index)\(\s*['"]([A-Za-z]+)['"]/g)])
    .map(([, command]) => command.toUpperCase());
  for (const command of ['GET', 'SADD', 'TIME']) {
    assert.ok(called.includes(command), `the pattern finds no ${command} in the scripts`);
  }

  // An ACL may leave SCAN out. The search for a label then says so.
  const tried = [...read('check.lua').match(/\b[A-Z]+\b/g), 'SCAN'];
  assert.deepEqual(
    called.filter((command) => !tried.includes(command)),
    [],
  );
});

test('a Redis at its memory limit does not make the store flap', async (lab) => {
  const {
    redis,
    edges: [edge],
  } = await setUp(lab, { count: 1, workers: 2 });
  await initialize(edge);
  await redis.command(
    'CONFIG',
    'SET',
    'maxmemory',
    Number(await info(redis, 'used_memory')) + 30_000,
  );
  await keepFailing(redis, edge, (one) => errorsSent(one, 'OOM'));

  assert.match(edge.errorLog(' is down')[0], /OOM/);
  assert.deepEqual(changes(edge), ['up', 'down']);
});

test('a Redis that is too old is named', async (lab) => {
  const { redis, options } = await setUp(lab, { count: 0 });
  const relay = await redisRelay(lab, redis);
  const version = await info(redis, 'redis_version');
  relay.rewrite = (text) => text.replaceAll(version, version.replace(/^\d/, '5'));
  const edge = await lab.edge({ ...options, redis: `${relay.url} timeout=5s` });
  await edge.waitForLog(/Redis 5\.[\d.]+ is too old; upgrade it to 6\.0/);
});

test('Redis 6.0 routes, caps, reaps and recovers', async (lab) => {
  const store = { binary: repoPath('build/redis6/redis-server') };
  const upstream = `mcp_idle_timeout 2s; mcp_recover on; mcp_max_sessions per_client=5 evict;
    mcp_max_streams per_server=1 per_client=1;`;
  const { redis, server, edges } = await setUp(lab, { store, upstream });
  assert.match(await info(redis, 'redis_version'), /^6\.0\./);

  const [idle, listener] = [await initialize(edges), await initialize(edges)];
  await listener.listen();
  const first = await idle.whoami();
  await eventually(() => deleted(server), [first.session]);
  assert.notEqual((await idle.whoami()).session, first.session);
  for (const edge of edges) assert.deepEqual([changes(edge), await problems(edge)], [['up'], '']);
});

/** An edge that rests gives the time of its next sync, which must be later than `after`. */
async function untilResting(redis, count, after = 0) {
  const resting = async () =>
    (await redis.command('HVALS', `${PREFIX}edges`)).filter(
      (text) => / 09{13} /.test(text) && parseInt(text) > after,
    );
  await waitFor(async () => (await resting()).length === count, 'the edges to rest');
}

test('an edge with no session runs a script every 2 s at most', async (lab) => {
  const { redis, edges } = await setUp(lab, {
    count: 1,
    workers: 4,
    store: { config: 'maxmemory-policy volatile-lru' },
  });
  await (await initialize(edges)).delete();
  await untilResting(redis, 1, Date.now() + 3000); // not the rest from before that session

  const commands = await redis.monitor();
  await waitFor(() => commands.length >= 4, 'four scripts');
  const seconds = commands.map((line) => parseFloat(line));
  assert.ok(seconds[3] - seconds[0] > 5, seconds.join());
});

test('it is not waited for, and hears of ends and drains once it has a session', async (lab) => {
  const upstream = 'mcp_max_sessions per_client=1 evict;';
  const {
    redis,
    server,
    edges: [busy, idle],
  } = await setUp(lab, { upstream });
  await initialize(busy);
  await untilResting(redis, 1);
  idle.freeze();
  const session = await initialize(busy);
  idle.thaw();

  await session.whoami({ via: idle });
  await untilResting(redis, 0);
  await api(busy, 'end', { id: session.id });
  await api(busy, 'drain', { server: server.address });
  await untilStatus(idle, server, { drain: 'draining' });
  await assertNotFound(await session.call('whoami', {}, { via: idle }), 'session_revoked');
});
