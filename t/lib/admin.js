// Edges with mcp_admin and mcp_metrics, and clients for both.
import { spawnSync } from 'node:child_process';
import { assert, repoPath, request, waitFor } from './harness.js';

const LOCATIONS = `location /admin { mcp_admin write; }
    location /view/ { mcp_admin; }
    location = /metrics { mcp_metrics; }`;

export const OWNER = 'mcp_owner $http_x_user;';
export const as = (user) => ({ headers: { 'x-user': user } });

export const adminEdges = (lab, count, { server = '', ...options }) =>
  lab.edges(count, { workers: 2, server: `${LOCATIONS}\n${server}`, ...options });

/** Each starts the edges of one deployment. */
export const stores = {
  'shared memory': (lab, options) => adminEdges(lab, 1, options),
  'Redis, two edges': async (lab, options) =>
    adminEdges(lab, 2, { redis: (await lab.redis()).patient, ...options }),
};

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

/** Waits until `read()` gives `expected`, and shows the difference if it never does. */
export async function eventually(read, expected) {
  let difference;
  const equal = async () => {
    const actual = await read();
    try {
      assert.deepEqual(actual, expected);
      return true;
    } catch (error) {
      difference = error;
      return false;
    }
  };
  await waitFor(equal).catch((error) => {
    throw difference ?? error;
  });
}

/** Resolves to { text, samples, value(name, labels) }; `value` adds up the samples that match. */
export async function scrape(edge) {
  const { status, text } = await request(edge, { path: '/metrics' });
  assert.equal(status, 200);
  const samples = [...text.matchAll(/^(\w+)\{(.*)\} (\S+)$/gm)].map(([, name, labels, value]) => ({
    name,
    value: Number(value),
    labels: Object.fromEntries(
      [...labels.matchAll(/(\w+)=("(?:\\.|[^"\\])*")/g)].map(([, k, v]) => [k, JSON.parse(v)]),
    ),
  }));
  const value = (name, labels = {}) => {
    const found = samples
      .filter((sample) => sample.name === `nginx_mcp_${name}`)
      .filter((sample) => Object.entries(labels).every(([k, v]) => sample.labels[k] === v));
    return found.length ? found.reduce((sum, sample) => sum + sample.value, 0) : undefined;
  };
  return { text, samples, value };
}

export function promtool(args, input) {
  const env = { ...process.env, PATH: `${process.env.PATH}:${repoPath('build/tools/bin')}` };
  const { error, status, stdout, stderr } = spawnSync('promtool', args, { env, input });
  if (error) throw new Error('cannot run promtool: "make deps-test" installs it', { cause: error });
  return { ok: status === 0, output: `${stdout}${stderr}` };
}
