// Without Redis, mcp_state_path carries sessions over to the next start, or to the next zone.
import fs from 'node:fs';
import { api, serverStatus, upstreamStatus, withAdmin } from '../lib/admin.js';
import { fakeClock } from '../lib/clock.js';
import { createTask, pollTask, scriptedTasks, sessionless } from '../lib/generations.js';
import {
  assert,
  assertNotFound,
  assertOutcome,
  connect,
  eventually,
  initialize,
  initializeRequest,
  repoPath,
  request,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { assertDeletedOnce, reaperRounds } from '../lib/idle.js';
import { loseSessions } from '../lib/recovery.js';
import { recordFiles, STOPS } from '../lib/state.js';
import { stored } from '../lib/stored.js';

const pair = shared((lab) => times(2, () => lab.typescript()));

const asRoot = { skip: process.getuid() !== 0 && 'needs root' };

const stateOf = async (edge, { id }) => (await api(edge, 'lookup', { id })).state;

const deleted = (server) => server.deletes().map(({ session }) => session);

for (const [how, stop] of Object.entries(STOPS)) {
  test(`official clients go on after ${how} and a new start`, async (lab) => {
    const edge = await lab.edge({ servers: await pair(), workers: 2 });
    const clients = await times(4, () => connect(edge));
    const places = () => Promise.all(clients.map((client) => client.call('whoami')));
    const before = await places();

    await stop(edge);
    await edge.start();
    assert.deepEqual(await places(), before);
  });

  test(`a shared daemon serves old and new clients after ${how}`, async (lab) => {
    const daemon = await lab.typescript({ daemon: true });
    const edge = await lab.edge({ servers: [daemon], affinity: 'shared', workers: 2 });
    const session = await initialize(edge);
    const before = await session.whoami();

    for (let round = 0; round < 2; round++) {
      await stop(edge);
      await edge.start();
    }
    assert.deepEqual(await session.whoami(), before);
    assert.deepEqual(await (await initialize(edge)).whoami(), before);
    assert.equal(daemon.ledger.requests({ rpc: 'initialize' }).length, 1);
  });
}

for (const how of ['QUIT', 'TERM']) {
  test(`25 abandoned sessions are deleted after ${how} and a new start`, async (lab) => {
    const servers = await pair();
    const edge = await lab.edge({ servers, secrets: [lab.secret()] });
    const ids = await times(25, async () => (await (await initialize(edge)).whoami()).session);

    await STOPS[how](edge);
    await edge.start({ http: 'mcp_idle_timeout 1s;' });
    await eventually(() => servers.flatMap(({ ledger }) => ledger.deletes()).length, 25);
    assertDeletedOnce(servers, ids);
  });
}

test('dormant sessions, bodies, tombstones and drain marks are kept', async (lab) => {
  const [server, spare] = await times(2, () => lab.scripted());
  const http = (idle) => `mcp_recover on; mcp_idle_timeout ${idle};`;
  const edge = await lab.edge(withAdmin({ servers: [server, spare], http: http('1s') }));
  await api(edge, 'drain', { server: spare.address });
  const dormant = await initialize(edge);
  await waitFor(() => server.deletes()[0]);
  await edge.reload({ http: http('1h') });
  const [live, other, ended] = await times(3, () => initialize(edge));
  await ended.delete();
  const body = initializeRequest();
  await times(3, () => request(edge, { body }));

  await edge.stop();
  const text = fs.readFileSync(recordFiles(edge)[0], 'latin1');
  assert.equal(text.split(JSON.stringify(body)).length - 1, 1, 'a common body is written once');
  await edge.start();

  assert.equal(await stateOf(edge, dormant), 'dormant');
  assert.equal((await serverStatus(edge, spare)).drain, 'draining');
  await assertNotFound(await ended.call(), 'session_deleted');
  loseSessions(server);
  for (const session of [dormant, live, other]) {
    await assertOutcome(await session.call(), 'recovered');
  }
  assert.deepEqual(spare.requests, []);
});

test('tasks and keys are kept', async (lab) => {
  const servers = await times(3, () => scriptedTasks(lab));
  const location = 'mcp_key $http_x_key;';
  const edge = await lab.edge(withAdmin({ servers, location, upstream: 'mcp_tasks on;' }));
  await createTask(edge, { id: 'kept' });
  await request(edge, sessionless('tools/list', {}, { headers: { 'x-key': 'a' } }));
  const keys = async () => (await upstreamStatus(edge)).servers.map(({ keys }) => keys);
  await eventually(async () => (await keys()).includes(1), true);
  const before = await keys();

  await edge.restart();
  assert.deepEqual(await keys(), before);
  await assertOutcome(await pollTask(edge, 'kept'), 'task_routed');
});

test('a DELETE that has failed is tried again, with its remembered headers', async (lab) => {
  const server = await lab.scripted((exchange) =>
    exchange.method === 'DELETE' ? exchange.reply(503) : exchange.normal(),
  );
  const location = 'mcp_remember_headers Authorization;';
  const edge = await lab.edge({ servers: [server], http: 'mcp_idle_timeout 1s;', location });
  await initialize(edge, { token: 'kept' });
  await waitFor(() => server.deletes()[0]);

  await edge.stop();
  const failed = server.deletes().length;
  await edge.start();
  const again = await waitFor(() => server.deletes()[failed], 'the DELETE', 30_000);
  assert.equal(again.headers.authorization, 'Bearer kept');
});

test('downtime counts as idle time, from the last use or the stop', async (lab) => {
  const [clock, server] = [fakeClock(lab), await lab.scripted()];
  const edge = await lab.edge({ servers: [server], ...clock.options });
  const [idle, used] = await times(2, () => initialize(edge));
  const [idleId, usedId] = [(await idle.whoami()).session, (await used.whoami()).session];
  const restartAt = async (minutes) => {
    await STOPS.TERM(edge);
    clock.set(minutes * 60);
    await edge.start();
  };

  await restartAt(20);
  await used.listen();
  await restartAt(40);
  await eventually(() => deleted(server), [idleId]);
  await assertNotFound(await idle.call(), 'session_idle');
  assert.equal((await used.whoami()).session, usedId);
});

test('an id with no record is refused after a stop, and routed after a kill', async (lab) => {
  const clock = fakeClock(lab);
  const options = { servers: [await lab.scripted()], http: 'mcp_idle_timeout 1d;' };
  const edge = await lab.edge(withAdmin({ ...options, ...clock.options }));
  const [ended, kept] = await times(2, () => initialize(edge));
  await ended.delete();

  await edge.stop();
  clock.set(2 * 3600);
  await edge.start();
  await eventually(() => stateOf(edge, ended), 'unknown');
  await edge.restart();
  await assertNotFound(await ended.call(), 'session_unknown');
  assert.equal((await api(edge, 'lookup', { id: ended.id })).outcome, 'session_unknown');

  await edge.kill();
  await edge.start();
  assert.equal(await stateOf(edge, kept), 'unknown', 'the file has not come back');
  await assertOutcome(await kept.call(), 'routed');
});

test('a smaller zone keeps the sessions that were used last, and says so', async (lab) => {
  const edge = await lab.edge(withAdmin({ servers: [await lab.scripted()] }));
  const oldest = await initialize(edge);
  await times(900, () => initialize(edge), 20);
  const newest = await initialize(edge);

  await edge.restart({ affinity: 'size=256k' });
  assert.equal(edge.errorLog(/\[warn\] \d.*has no room for \d+ of 902 saved records/).length, 1);
  assert.equal(await stateOf(edge, newest), 'live');
  assert.equal(await stateOf(edge, oldest), 'unknown');
  await assertOutcome(await oldest.call(), 'routed');
});

test('mcp_redis and mcp_secret_file may come and go', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server] });
  const first = await initialize(edge);
  await edge.restart({ secrets: [lab.secret()] });
  await assertNotFound(await first.call(), 'id_unknown_key');
  const second = await initialize(edge);
  const { session: backendId } = await second.whoami();

  await edge.restart({ redis: (await lab.redis()).patient });
  await stored(lab, backendId);
  const third = await initialize(edge);

  await edge.restart({ redis: undefined });
  await assertOutcome(await third.call(), 'routed');
  await edge.restart({ secrets: undefined });
  await assertOutcome(await first.call(), 'routed');
});

test('a reload takes nothing from the file, and the next stop saves all', async (lab) => {
  const edge = await lab.edge(withAdmin({ servers: [await lab.scripted()] }));
  const first = await initialize(edge);
  await edge.restart();
  await edge.reload();
  const second = await initialize(edge);
  await edge.killWorker();
  assert.equal(edge.errorLog('has taken').length, 1);

  await edge.restart();
  assert.deepEqual([await stateOf(edge, first), await stateOf(edge, second)], ['live', 'live']);
  assert.deepEqual(edge.errorLog(/\[(warn|error)\]/), []);
});

const HANDOVERS = {
  'a reload that resizes the zone': (edge) =>
    edge.reload({ affinity: `${edge.options.affinity ?? ''} size=2m` }),
  'a binary upgrade': (edge) => edge.upgrade(),
};

for (const [change, handOver] of Object.entries(HANDOVERS)) {
  test(`abandoned sessions are deleted after ${change}`, async (lab) => {
    const servers = await pair();
    const edge = await lab.edge({ servers, workers: 2, upgradable: true });
    const ids = await times(25, async () => (await (await initialize(edge)).whoami()).session);

    edge.options.http = 'mcp_idle_timeout 1s;';
    await handOver(edge);
    await eventually(() => servers.flatMap(({ ledger }) => ledger.deletes()).length, 25);
    assertDeletedOnce(servers, ids);
  });

  test(`a stream in an old worker holds up only its own session after ${change}`, async (lab) => {
    const servers = await pair();
    const edge = await lab.edge({ servers, upgradable: true, location: 'mcp_keep_streams on;' });
    const [idle, listening] = await times(2, () => initialize(edge));
    const [idleId, listeningId] = await times(2, async (i) => {
      return (await [idle, listening][i].whoami()).session;
    });
    const stream = await listening.listen();
    const isDeleted = (id) => servers.some(({ ledger }) => ledger.deletes(id).length);

    edge.options.http = 'mcp_idle_timeout 1s;';
    await handOver(edge);
    await waitFor(() => isDeleted(idleId), 'the DELETE of the idle session');
    await reaperRounds(edge, servers);
    assert.equal(isDeleted(listeningId), false);

    stream.close();
    await waitFor(() => isDeleted(listeningId), 'the DELETE of the other');
    assertDeletedOnce(servers, [idleId, listeningId]);
  });

  test(`a shared daemon serves at once after ${change}`, async (lab) => {
    const daemon = await lab.typescript({ daemon: true });
    const edge = await lab.edge({ servers: [daemon], affinity: 'shared', upgradable: true });
    const session = await initialize(edge);
    const before = await session.whoami();
    const running = session.call('block', { tag: 'old' });
    await waitFor(() => daemon.ledger.calls({ tag: 'old' })[0]);

    await handOver(edge);
    assert.deepEqual(await session.whoami(), before);
    await daemon.release('old');
    assert.equal((await running).status, 200);
  });
}

test('while two masters run, each routes the ids of the other', async (lab) => {
  const edge = await lab.edge({ servers: [await lab.scripted()], upgradable: true });
  const master = Number(fs.readFileSync(`${edge.dir}/nginx.pid`));
  const parent = () => fs.readFileSync(`/proc/${master}/stat`, 'utf8').split(' ')[3];
  const first = await initialize(edge);
  await waitFor(() => !fs.readFileSync(`/proc/${parent()}/cmdline`, 'utf8').includes('kill -0'));
  process.kill(master, 'SIGUSR2');
  await waitFor(() => edge.workers().length === 2);

  /** Has this worker alone take the requests. */
  const only = async (index, work) => {
    const other = edge.workers()[1 - index];
    process.kill(other, 'SIGSTOP');
    try {
      return await work({ headers: { connection: 'close' }, agent: false });
    } finally {
      process.kill(other, 'SIGCONT');
    }
  };
  try {
    for (const index of [0, 1]) {
      const session = await only(index, (options) => initialize(edge, options));
      await only(1 - index, (options) =>
        eventually(async () => (await session.call('whoami', {}, options)).status, 200),
      );
      await only(index, (options) => first.whoami(options));
    }
  } finally {
    process.kill(master, 'SIGQUIT');
  }
});

test('a stop that a stream holds up, and that ends in a kill, loses nothing', async (lab) => {
  const options = { servers: [await lab.scripted()], location: 'mcp_keep_streams on;' };
  const edge = await lab.edge(withAdmin(options));
  const sessions = await times(2, () => initialize(edge));
  await sessions[0].listen();

  edge.process.signal('SIGQUIT');
  await edge.waitForLog('has saved the records');
  await edge.kill();
  await edge.start();
  for (const session of sessions) assert.equal(await stateOf(edge, session), 'live');
});

test('unprivileged workers save a shared session, and hand a zone over', asRoot, async (lab) => {
  const daemon = await lab.typescript({ daemon: true });
  fs.chmodSync(lab.dir, 0o755);
  const edge = await lab.edge(withAdmin({ servers: [daemon], affinity: 'shared', user: 'daemon' }));
  await waitFor(
    () => !/^Uid:\s+0\s/m.test(fs.readFileSync(`/proc/${edge.workers()[0]}/status`, 'utf8')),
    'a worker to give up root',
  );
  const session = await initialize(edge);
  const before = await session.whoami();

  await edge.reload({ affinity: 'shared size=2m' });
  await eventually(() => stateOf(edge, session), 'live');
  await edge.kill();
  await edge.start();
  assert.deepEqual(await session.whoami(), before);
});

test('a file of format 1 is taken in whole', async (lab) => {
  const clock = fakeClock(lab);
  const fixture = fs.readFileSync(repoPath('t/fixtures/v1/state'));
  const options = { servers: ['127.0.0.1:1 down', '127.0.0.1:2 down'], http: 'mcp_recover on;' };
  const edge = await lab.edge(withAdmin({ ...options, ...clock.options }));

  await edge.stop();
  fs.writeFileSync(recordFiles(edge)[0], fixture);
  clock.set(Math.round((Number(fixture.readBigUInt64BE(5)) - Date.now()) / 1000));
  await edge.start();
  await edge.waitForLog('has taken 7 saved records');
  const { sessions } = await api(edge, 'sessions');
  assert.deepEqual(sessions.map(({ state }) => state).sort(), ['dormant', 'live']);
});
