// Reads mcp_metrics as Prometheus does.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { request } from './client.js';
import { repoPath } from './util.js';

/** For an edge's `server` option. */
export const METRICS = 'location = /metrics { mcp_metrics; }';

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

/** Resolves to a scrape's `value`, which here fails if no sample matches. */
export async function gauges(edge) {
  const { value } = await scrape(edge);
  return (name, labels) => value(name, labels) ?? assert.fail(`${edge.name} has no "${name}"`);
}

export function promtool(args, input) {
  const env = { ...process.env, PATH: `${process.env.PATH}:${repoPath('build/tools/bin')}` };
  const { error, status, stdout, stderr } = spawnSync('promtool', args, { env, input });
  if (error) throw new Error('cannot run promtool: "make deps-test" installs it', { cause: error });
  return { ok: status === 0, output: `${stdout}${stderr}` };
}
