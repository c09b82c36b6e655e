// A rolling update as Kubernetes makes it, with the timings of examples/kubernetes. The pauses here
// are those timings.
import { exec } from 'node:child_process';
import { promisify } from 'node:util';
import { upstreamStatus } from '../lib/admin.js';
import { balancer } from '../lib/balancer.js';
import { nameServer } from '../lib/dns.js';
import {
  assert,
  eventually,
  freePort,
  initialize,
  repoPath,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { assertEachRanOnce } from '../lib/outages.js';
import { readText } from '../lib/util.js';
import { Container, image, variables } from './container.js';

/** How late each edge's DNS learns of a change: from at once to the longest that kubeadm's CoreDNS caches. */
const DNS_LAGS = [0, 30_000];

/** How late the nodes do: a guess. */
const NODE_LAG = 3000;

/** It outlasts the sleep of a worker's hook. A listening client keeps that waiting for the whole grace period. */
const LONGEST_CALL = 50_000;

const hex = (number, digits) => Number(number).toString(16).toUpperCase().padStart(digits, '0');

/** The pods here share one network, so the hook looks for the pod's own address and port. */
function runHook(script, { host, port }) {
  const address = host.split('.').reduce((text, byte) => hex(byte, 2) + text, '');
  assert.ok(script.includes(`:${hex(3001, 4)} `));
  return promisify(exec)(script.replace(`:${hex(3001, 4)}`, `${address}:${hex(port, 4)}`));
}

function timings(name) {
  const text = readText(repoPath(`examples/kubernetes/${name}.yaml`));
  const read = (pattern) => 1000 * pattern.exec(text)[1];
  assert.match(text, /maxSurge: 1, maxUnavailable: 0/);
  const script = /- -c\n *- '(.*)'/.exec(text)?.[1];
  return {
    preStop: (pod) => (script ? runHook(script, pod) : sleep(read(/sleep: \{ seconds: (\d+)/))),
    grace: read(/terminationGracePeriodSeconds: (\d+)/),
    probe: read(/readinessProbe:[^]*?periodSeconds: (\d+)/),
  };
}

/** Replaces each pod in turn. A pod that is ending does not hold the next one up. Resolves to the new ones. */
async function roll(pods, { preStop, grace, probe }, { start, publish, signal, status }) {
  let ready = pods;
  const endings = [];
  for (const old of pods) {
    const fresh = await start();
    await sleep(probe);
    ready = [...ready.filter((pod) => pod !== old), fresh];
    const end = async () => {
      const killer = setTimeout(() => old.kill(), grace);
      await preStop(old);
      old.process.signal(signal);
      assert.equal(await old.process.exited, status);
      clearTimeout(killer);
    };
    endings.push(publish(ready), end());
  }
  await Promise.all(endings);
  return ready;
}

test(
  'three workers and then both edges are replaced under load, and no call fails',
  { timeout: 600_000 },
  async (lab) => {
    const port = await freePort();
    const everyWorker = [];
    let hosts = 1;
    const startWorker = async () => {
      const worker = await lab.typescript({ host: `127.0.0.${++hosts}`, port });
      everyWorker.push(worker);
      return worker;
    };
    const addresses = (pods) => pods.map(({ host }) => host);
    const oldWorkers = await times(3, startWorker);
    const names = await times(2, () => nameServer(lab, addresses(oldWorkers)));

    const redis = await lab.redis();
    let started = 0;
    const startEdge = () =>
      lab.start(Container, 'edge', {
        env: { ...variables(names[started++ % 2], port, redis), MCP_RECOVER: 'on' },
      });
    const oldEdges = await times(2, startEdge);
    const service = await balancer(lab, oldEdges);

    // One on each worker.
    const patient = await times(3, () => initialize(oldEdges[0]), 1);
    const longCalls = patient.map((session) => session.call('sleep', { ms: LONGEST_CALL }));

    const plan = { sessions: 4, hold: 'calling', tool: 'sleep', args: { ms: 300 } };
    const loads = [
      lab.load(service, { ...plan, sdk: 'typescript' }),
      lab.load(service, { ...plan, sdk: 'python' }),
      lab.load(service, { ...plan, sessions: 2, args: { ms: 7000 }, calls: 1 }),
      lab.load(service, { sessions: 4, hold: 'idle' }),
    ];
    await Promise.all(loads.map((load) => load.ready()));

    const workers = await roll(
      oldWorkers,
      { ...timings('workers'), grace: LONGEST_CALL },
      {
        start: startWorker,
        publish: (ready) =>
          times(2, (i) => sleep(DNS_LAGS[i]).then(() => (names[i].ip = addresses(ready)))),
        signal: 'SIGKILL', // the example's server is no more graceful at SIGTERM
        status: 'SIGKILL',
      },
    );
    for (const [i, answer] of (await Promise.all(longCalls)).entries()) {
      assert.ok(answer.message.result, answer.text);
      await patient[i].delete();
    }
    const edges = await roll(oldEdges, timings('edge'), {
      start: startEdge,
      publish: (ready) => sleep(NODE_LAG).then(() => service.sendTo(ready)),
      signal: image.StopSignal,
      status: 0,
    });

    // Edges that have stopped cleanly are forgotten at once, so the reaper waits for none of them.
    await eventually(async () => (await upstreamStatus(edges[0].private)).store.edges, 2);

    for (const { failures, sessions } of await Promise.all(loads.map((load) => load.finish()))) {
      assert.deepEqual(failures, []);
      assert.ok(sessions.every(({ completed, servers }) => completed && servers.length > 1));
    }
    assertEachRanOnce(everyWorker);
    await waitFor(
      () => workers.every(({ ledger }) => ledger.live().length === 0),
      'no session to be left',
    );
  },
);
