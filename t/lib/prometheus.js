// Reads mcp_metrics as Prometheus does.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { request } from './client.js';
import { Process } from './process.js';
import { Service } from './service.js';
import { readText, repoPath, waitFor } from './util.js';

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

/**
 * A real Prometheus that scrapes `edges` each second. The example alerts fire with no wait.
 * `ruleFiles` are loaded too.
 */
export class Prometheus extends Service {
  spawn() {
    const [config, rules] = ['config.json', 'alerts.yml'].map((name) => path.join(this.dir, name));
    const targets = this.options.edges.map(({ address }) => address);
    fs.writeFileSync(
      rules,
      readText(repoPath('examples/alerts.yml')).replace(/^ +for: .*\n/gm, ''),
    );
    fs.writeFileSync(
      config,
      JSON.stringify({
        global: { scrape_interval: '1s', evaluation_interval: '1s' },
        rule_files: [rules, ...(this.options.ruleFiles ?? [])],
        scrape_configs: [{ job_name: 'edges', static_configs: [{ targets }] }],
      }),
    );
    const args = [
      `--config.file=${config}`,
      `--storage.tsdb.path=${this.dir}/data`,
      `--web.listen-address=${this.address}`,
    ];
    return new Process(repoPath('build/tools/bin/prometheus'), args, { log: this.log });
  }

  /** Resolves to the series that a query gives. */
  async query(query) {
    const url = `http://${this.address}/api/v1/query?${new URLSearchParams({ query })}`;
    const started = (response) => response.status !== 503 && response.json();
    const { error, data } = await waitFor(() => fetch(url).then(started), 'Prometheus to start');
    assert.equal(error, undefined, query);
    return data.result;
  }

  async firing() {
    return (await this.query('ALERTS{alertstate="firing"}')).map(({ metric }) => metric.alertname);
  }
}
