// What an edge holds, for tests that look for leaks.
import fs from 'node:fs';
import { request } from './client.js';

/** For an edge's `server` option. */
export const METRICS = 'location = /metrics { mcp_metrics; }';

/** Resolves to a function that adds up the samples of a metric whose labels contain some text. */
export async function gauges(edge) {
  const { text } = await request(edge, { path: '/metrics' });
  return (name, label = '') => {
    const samples = [...text.matchAll(new RegExp(`^nginx_mcp_${name}\\{(.*)\\} (\\S+)$`, 'gm'))];
    const wanted = samples.filter(([, labels]) => labels.includes(label));
    if (!wanted.length) throw new Error(`${edge.name} has no metric "${name}" with "${label}"`);
    return wanted.reduce((sum, [, , value]) => sum + Number(value), 0);
  };
}

/** The most memory, in bytes, and the CPU time, in seconds, that a process has used so far. */
export function usage(pid) {
  const peak = /VmHWM:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
  const fields = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return { memory: peak * 1024, cpu: (Number(fields[11]) + Number(fields[12])) / 100 };
}
