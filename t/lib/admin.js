// Edges with mcp_admin and mcp_metrics, and a client for the first.
import { assert, request } from './harness.js';
import { METRICS } from './prometheus.js';
import { bothStores } from './stores.js';

const LOCATIONS = `location /admin { mcp_admin write; }
    location /view/ { mcp_admin; }
    ${METRICS}`;

export const OWNER = 'mcp_owner $http_x_user;';
export const as = (user) => ({ headers: { 'x-user': user } });

export const withAdmin = ({ server = '', ...options }) => ({
  workers: 2,
  server: `${LOCATIONS}\n${server}`,
  ...options,
});

export const adminEdges = (lab, count, options) => lab.edges(count, withAdmin(options));

export const stores = bothStores(withAdmin);

/** A GET or, with a body, a POST. Resolves to the Answer, with its `json`. */
export async function send(edge, action, body, { at = '/admin', ...options } = {}) {
  const answer = await request(edge, { path: `${at}?api=${action}`, body, ...options });
  return Object.assign(answer, { json: answer.messages[0] });
}

/** The same for a request that must succeed; resolves to the JSON. */
export async function api(...args) {
  const { status, text, json } = await send(...args);
  assert.equal(status, 200, text);
  return json;
}

export function assertError({ status, json }, expectedStatus, error) {
  assert.deepEqual({ status, error: json?.error }, { status: expectedStatus, error });
}

export const upstreamStatus = async (edge) => (await api(edge, 'status')).upstreams[0];

export const serverStatus = async (edge, { address }) =>
  (await upstreamStatus(edge)).servers.find(({ server }) => server === address);
