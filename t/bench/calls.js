// CPU for each call, Redis included, over plain proxy_pass.
import { AFFINITY, compareCalls, requireRouted, startPair } from './lib/match.js';
import { calls, compare, duel, openSessions, run, startBackend, startProxy } from './lib/rig.js';

const RECOVER = 'mcp_recover on;';

const METERED = 'mcp_call_metrics on;';
const LARGE = {
  responseBytes: 1 << 20,
  both: 'proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k;',
};

const routed = (options, load) => async (lab, name) =>
  compareCalls(name, await startPair(lab, options), load);

const whole = (options) => async (lab, name) => {
  const pair = await startPair(lab, { ...options, sessions: 0 });
  compare(name, await duel(pair, () => ['whole']));
  await requireRouted(pair[1]);
};

const sessionless = (options) => async (lab, name) => {
  const pair = await startPair(lab, { ...options, sessions: 0 });
  compare(name, await duel(pair, () => ['sessionless']));
  await requireRouted(pair[1]);
};

// The kernel's share of a large body is noisy, so only the added user time counts.
const byUserTime = (options, bytes) => async (lab, name) => {
  const pair = await startPair(lab, options);
  const rounds = await duel(pair, calls(bytes), { connections: 8 });
  const judged = ([plain, edge]) => [plain, { cpu: plain.cpu + edge.user - plain.user }];
  compare(name, rounds.map(judged));
  await requireRouted(pair[1]);
};

await run({
  async control(lab, name) {
    const backend = await startBackend(lab);
    const pair = [await startProxy(lab, backend), await startProxy(lab, backend)];
    await Promise.all(pair.map((proxy) => openSessions(proxy, 10_000)));
    compare(name, await duel(pair, calls()));
  },
  json: routed({}),
  sse: routed({ sse: true }),
  'json-recover': routed({ directives: RECOVER }),
  'sse-recover': routed({ sse: true, directives: RECOVER }),
  'no-token': routed({ token: 0 }),
  'json-metrics': routed({ directives: METERED }),
  'large-response': byUserTime(LARGE),
  'large-response-metrics': byUserTime({ ...LARGE, directives: METERED }),
  sessionless: sessionless({}),
  'sessionless-affinity': sessionless(AFFINITY),
  '1-mb-in-memory': byUserTime({ both: 'client_body_buffer_size 2m;' }, 1_000_000),
  'no-redis': routed({ memory: true }),
  '1-mib': routed({}, { bytes: 1 << 20, connections: 8 }),
  '1-mib-recover': routed({ directives: RECOVER }, { bytes: 1 << 20, connections: 8 }),
  'whole-session': whole({}),
  'whole-session-recover': whole({ directives: RECOVER }),
});
