import { calls, compare, duel, metric, openSessions } from './rig.js';
import { startBackend, startModule, startProxy, startRedis } from './rig.js';

/** Options of startPair: all that keeps sessionless calls on a server. */
export const AFFINITY = {
  directives: 'mcp_request_state on;',
  location: 'mcp_key $http_x_conversation;',
};

/**
 * Plain nginx and the module with its Redis, each with `sessions` open and `both` in its location.
 * $BASE_MODULE, with the same settings, takes the place of plain nginx.
 */
export async function startPair(
  lab,
  { sessions = 10_000, memory, token, both = '', ...options } = {},
) {
  const backend = await startBackend(lab, options);
  const { workers, cores, wrapper, location = '' } = options;
  const withModule = async (module) => {
    const redis = memory ? undefined : await startRedis(lab);
    return startModule(lab, backend, { ...options, module, redis, location: both + location });
  };
  const plain = process.env.BASE_MODULE
    ? await withModule(process.env.BASE_MODULE)
    : await startProxy(lab, backend, { workers, cores, wrapper, location: both });
  const edge = await withModule();
  plain.token = edge.token = token;
  if (sessions) await Promise.all([plain, edge].map((proxy) => openSessions(proxy, sessions)));
  return [plain, edge];
}

/** The module answers a failed call with 200, which wrk would count as a success. */
export async function requireRouted(edge) {
  const others =
    /^nginx_mcp_requests_total(?!.*outcome="(routed|key_routed|created|deleted|passed)")/;
  const failed = await metric(edge, others);
  if (failed) throw new Error(`${failed} requests were not routed`);
  if (await metric(edge, /^nginx_mcp_store_errors_total/)) throw new Error('Redis timed out');
}

/** Those inside scripts count too. */
export const commandsRun = async (redis) =>
  Number(/total_commands_processed:(\d+)/.exec(await redis.command('INFO', 'stats'))[1]);

/** Prints the module's CPU for each call over plain nginx's, and its Redis commands for each. */
export async function compareCalls(name, pair, { bytes, ...options } = {}) {
  const { redis } = pair[1];
  const routed = () => metric(pair[1], /^nginx_mcp_requests_total.*outcome="routed"/);
  const [commands, before] = [redis && (await commandsRun(redis)), await routed()];
  compare(name, await duel(pair, calls(bytes), options));
  await requireRouted(pair[1]);
  if (!redis || bytes) return;
  const each = ((await commandsRun(redis)) - commands) / ((await routed()) - before);
  console.log(`${''.padEnd(34)} ${each.toFixed(4)} Redis commands for each call`);
}
