// Restarts, a hang and a deploy, under calls from the TypeScript, Python and Go clients.
// All timeouts are the shipped ones.
import { serverStatus } from '../lib/admin.js';
import { startExample } from '../lib/examples.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  connect,
  eventually,
  request,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import {
  assertEachRanOnce,
  deploy,
  observed,
  sessionsOn,
  tagsRun,
  untilStatus,
} from '../lib/outages.js';
import { PeerClient } from './peers.js';

const upstream = 'mcp_recover on; mcp_queue 1000;';
const CALL_TIMEOUT = 90_000;
const PACE = 300;
const PATIENT = { timeout: 600_000 };

/** Repeats a call until finish(), which resolves to what failed, and when it had begun. */
function repeat(lab, call) {
  const failures = [];
  let running = true;
  lab.closeFirst(() => (running = false));
  const done = (async () => {
    while (running) {
      const began = Date.now();
      await call().catch(({ message }) => failures.push({ began, message }));
      await sleep(PACE);
    }
  })();
  return { finish: () => ((running = false), done.then(() => ({ failures }))) };
}

/** Three clients of each SDK. Resolves to a function that stops them and gives their failures. */
async function startClients(lab, edges, ...others) {
  const plan = { sessions: 3, hold: 'calling', tool: 'sleep', args: { ms: PACE } };
  const loads = ['typescript', 'python'].map((sdk) => lab.load(edges, { ...plan, sdk }));
  const go = await lab.start(PeerClient, 'go', { peer: 'go-sdk' });
  const goLoads = await times(3, async (i) => {
    const name = String(i);
    const { url } = edges[i % edges.length];
    await go.command({ op: 'connect', name, url, transport: 'sessions' }, CALL_TIMEOUT);
    return repeat(lab, () => go.command({ op: 'call', name, tool: 'whoami' }, CALL_TIMEOUT));
  });
  await Promise.all(loads.map((load) => load.ready()));

  const all = [...loads, ...goLoads, ...others.map((call) => repeat(lab, call))];
  return async () =>
    (await Promise.all(all.map((load) => load.finish()))).flatMap(({ failures }) => failures);
}

/** Waits until these servers have run calls of nine sessions from now on. */
function allServed(servers) {
  const since = Date.now();
  const calls = () =>
    servers.flatMap(({ ledger }) => ledger.calls()).filter(({ time }) => time > since);
  const served = () => new Set(calls().flatMap(({ session }) => session ?? [])).size >= 9;
  return waitFor(served, 'calls of all clients', CALL_TIMEOUT);
}

/**
 * A server that closes its listener or exits resets a request that reached it at that instant.
 * nginx cannot know that it was not read, so that call fails, and only that.
 */
function assertOnlyResetsFailed(failures, edge, server) {
  const resets = edge.errorLog(/\(104: .* while (sending|reading) .* client: .* request: "POST /);
  const ran = tagsRun([server]);
  assert.ok(failures.length <= resets.length, JSON.stringify({ failures, resets }));
  for (const { message, tag } of failures) {
    assert.match(message, /The server failed before it answered/);
    assert.ok(!ran.includes(tag), tag);
  }
}

test('five 10 s stops of a lone server fail only calls that it resets', PATIENT, async (lab) => {
  const server = await lab.typescript();
  const edge = await lab.edge(observed({ servers: [server], upstream }));
  const finish = await startClients(lab, [edge]);

  for (let round = 0; round < 5; round++) {
    await server.stop();
    const newcomer = connect(edge);
    await sleep(10_000); // the length of the outage
    await server.start();
    await (await newcomer).call();
    await (await newcomer).terminate();
    await allServed([server]);
  }
  assertOnlyResetsFailed(await finish(), edge, server);
  assertEachRanOnce([server]);
});

test('after kill -9, only the calls that the server had received fail', async (lab) => {
  const server = await lab.typescript();
  const edge = await lab.edge(
    observed({ servers: [server], upstream, log: ['upstream_bytes_sent'] }),
  );
  const finish = await startClients(lab, [edge]);

  await server.restart();
  await allServed([server]);
  const failures = await finish();

  const served = ['routed', 'recovered', 'created', 'deleted'];
  const failed = edge
    .accessLog({ request_method: 'POST' })
    .filter((e) => !served.includes(e.mcp_outcome));
  assert.ok(failures.length > 0 && failures.length <= 9, JSON.stringify(failures));
  assert.equal(failed.length, failures.length);
  for (const entry of failed) {
    assert.equal(entry.mcp_outcome, 'server_failed');
    assert.ok(entry.upstream_bytes_sent > 0);
  }
  assertEachRanOnce([server]);
});

test(
  'once a frozen server is detected no call fails, and the others get their DELETEs',
  PATIENT,
  async (lab) => {
    const servers = await times(3, () => lab.typescript());
    const [frozen, ...well] = servers;
    const edge = await lab.edge(
      observed({
        servers,
        upstream: `${upstream} mcp_idle_timeout 10s;`,
        location: 'mcp_health_check;',
        log: ['request_time'],
      }),
    );
    const finish = await startClients(lab, [edge]);
    const abandoned = await sessionsOn(edge, 120);

    frozen.freeze();
    const unhealthy = async () => (await serverStatus(edge, frozen)).health === 'unhealthy';
    await waitFor(unhealthy, 'the detection', 60_000);
    const detected = Date.now();

    for (const { ledger, name } of well) {
      const ids = abandoned.filter(({ server }) => server === name).map((each) => each.backendId);
      await eventually(() => ids.filter((id) => ledger.live().includes(id)), []);
    }
    const newcomers = await sessionsOn(edge, 6);
    assert.ok(newcomers.every(({ server }) => server !== frozen.name));

    // the calls that it had received take until proxy_read_timeout to fail
    await allServed(well);
    assert.ok((await finish()).length <= 9);
    const late = edge
      .accessLog({ request_method: 'POST' })
      .filter(({ msec, request_time }) => (msec - request_time) * 1000 > detected);
    assert.ok(late.length > 9);
    assert.deepEqual(
      late.filter((e) => !/^(routed|recovered|created)$/.test(e.mcp_outcome)),
      [],
    );

    frozen.thaw();
    await untilStatus(edge, frozen, { health: 'up', sessions: 0, reaps_pending: 0 });
  },
);

test(
  'examples/deploy with "on" replaces three servers behind two edges, and no call fails',
  PATIENT,
  async (lab) => {
    const servers = await times(3, () => lab.typescript({ sessionless: true }));
    const { patient } = await lab.redis();
    const edges = await times(2, async () => {
      const edge = await startExample(lab, 'deploy', servers, {
        'redis://127.0.0.1:6379': patient,
        'mcp_recover notify;': 'mcp_recover on;',
      });
      await edge.waitForLog('mcp store "workers" is up');
      return edge;
    });
    const sessionlessCalls = edges.map((edge) => async () => {
      const answer = await request(
        edge,
        sessionless('tools/call', { name: 'whoami', arguments: {} }),
      );
      assert.ok(answer.value.server);
    });
    const finish = await startClients(lab, edges, ...sessionlessCalls);
    const pids = () => servers.map(({ process }) => process.pid);
    const old = pids();

    // kill -9, so that any call which the script had left on a server would fail
    const restart = (name) => servers.find((server) => server.address === name).restart();
    const { code, output } = await deploy(lab, `${edges[0].admin.url}admin`, restart);
    assert.equal(code, 0, output);
    assert.ok(pids().every((pid) => !old.includes(pid)));

    await allServed(servers);
    assert.deepEqual(await finish(), []);
    assertEachRanOnce(servers);
  },
);
