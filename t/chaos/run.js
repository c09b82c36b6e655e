// One seed: clients, faults, a wait for things to settle, and the checks.
import { needsReleased } from '../lib/nginx-conf.js';
import { sleep } from '../lib/util.js';
import { cancelledCalls, FINAL, HISTORY, REMAINS, violations } from './checks.js';
import { startClients } from './clients.js';
import { dice } from './dice.js';
import { excuseFailure, excuseLeak } from './excuses.js';
import { inflict, LOAD_FAULTS, NGINX_FAULTS, REDIS_FAULTS } from './faults.js';
import { SERVER_FAULTS, ZONE_FAULTS } from './faults.js';
import { backendSessions } from './history.js';
import { createWorld, storeIsUp } from './world.js';

/** Write-back (10 s), the idle timeout, a dead worker's lease on a DELETE (15 s), and some more. */
const SETTLING = 45_000;

const MIN_CALLS = 20;

async function settle(world) {
  const deadline = Date.now() + SETTLING;
  for (;;) {
    const remains = await violations(world, REMAINS);
    if (!remains.length || Date.now() > deadline) return remains;
    await sleep(1000);
  }
}

export function tally(words) {
  const count = (word) => words.filter((other) => other === word).length;
  const parts = [...new Set(words)].map((word) => `${word}: ${count(word)}`);
  return parts.length ? ` (${parts.join(', ')})` : '';
}

const seconds = (from, to = Date.now()) => `${Math.round((to - from) / 1000)} s`;

/** How many of the bursts' sessionless calls have waited in a queue. */
function waited({ edges, faults }) {
  const crowds = faults.flatMap(({ crowd }) => crowd ?? []);
  const queued = (entry) => crowds.includes(entry.http_x_client) && entry.mcp_queue_time > 0;
  return edges.flatMap((edge) => edge.accessLog(queued)).length;
}

function summarize(world, started, calm) {
  const steps = world.clients.flatMap((client) => client.steps.map((step) => ({ client, step })));
  const calls = steps.filter(({ step }) => step.result).length;
  const excuses = steps
    .filter(({ step }) => step.error)
    .map(({ client, step }) => excuseFailure(world, client, step) || 'nothing excuses');
  const sessions = backendSessions(world);
  const left = sessions
    .filter(({ live }) => live)
    .map((session) => excuseLeak(world, session) || 'nothing excuses');
  const cancelled = cancelledCalls(world);
  const summary = [
    `${seconds(started, calm)} + ${seconds(calm)} to settle, recovery ${world.recover ? 'on' : 'off'}${world.mixed ? ', with an old edge' : ''}, ${world.faults.length} faults`,
    `${calls} calls answered, ${excuses.length} failed${tally(excuses)}`,
    `${waited(world)} queued in bursts`,
    `${cancelled.length} cancelled, ${cancelled.filter(({ sent }) => !sent).length} of them unsent`,
    `${sessions.length} backend sessions, ${sessions.filter(({ reaped }) => reaped).length} reaped`,
    `${left.length} left${tally(left)}`,
  ].join(', ');
  return { summary, counts: { calls, excuses, sessions: sessions.length, left } };
}

/** `pause` is the longest time between two faults of Redis; nginx has its own at the same time. */
export async function runChaos(lab, seed, { pause = 1500, idle = 3000 } = {}) {
  const started = Date.now();
  const recover = seed % 2 === 0 && { keep: 6000 };
  const mixed = seed % 7 === 0 && !needsReleased.skip;
  const world = await createWorld(lab, { idle, recover, mixed, evicts: seed % 3 !== 0 });
  const left = [
    ...(world.evicts ? [] : ['evictKeys']),
    // With recovery the sessions would move.
    ...(recover ? ['refuseConnections'] : []),
  ];
  const lane = (name, faults, longestPause) => {
    const names = faults.flatMap(Object.keys).filter((fault) => !left.includes(fault));
    return inflict(world, dice(seed, name), plan.shuffle(names), longestPause);
  };
  const plan = dice(seed, 'plan');

  const stopClients = await startClients(world, (lane) => dice(seed, lane), plan.pick([1, 2]));

  await sleep(pause);
  await Promise.all([
    lane('redis', [REDIS_FAULTS], 2 * pause),
    lane('nginx', [NGINX_FAULTS, NGINX_FAULTS, ZONE_FAULTS], 2 * pause),
    lane('servers', [SERVER_FAULTS], 6 * pause),
    lane('load', [LOAD_FAULTS, LOAD_FAULTS, LOAD_FAULTS], 5 * pause),
  ]);
  await storeIsUp(world);
  // This burst needs whatever the faults may have cost the queue.
  await Promise.all([sleep(pause), lane('last', [LOAD_FAULTS], 0)]);
  await stopClients();
  const calm = Date.now();

  const found = [...(await settle(world)), ...(await violations(world, HISTORY))];
  const { counts, summary } = summarize(world, started, calm);
  const { faults, clients, sightings } = world;
  lab.file('history.json', JSON.stringify({ faults, clients, sightings }));

  if (counts.calls < MIN_CALLS) found.push(`only ${counts.calls} calls were answered`);
  if (!cancelledCalls(world).length) found.push('no call ended as cancelled');
  if (!waited(world)) found.push('no burst filled the servers');
  return { summary, counts, violations: [...found, ...(await violations(world, FINAL))] };
}
