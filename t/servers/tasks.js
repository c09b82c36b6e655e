// A sessionless server on the official TypeScript SDK 2.x whose tasks live in its memory.
import { randomUUID } from 'node:crypto';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { InMemoryTaskStore, TasksExtension } from '@modelcontextprotocol/server/ext/tasks';
import { z } from 'zod';
import { record, serve, settings, toolResult } from './host.js';

// The SDK's extensions call this, which Debian 12's Node 18 lacks.
Array.prototype.toReversed ??= function () {
  return [...this].reverse();
};

let nextId;

const store = new InMemoryTaskStore({ createTaskId: () => nextId ?? randomUUID() });

const inputSchema = z.object({
  tag: z.string().optional(),
  id: z.string().optional(),
  ask: z.boolean().optional(),
  ttlMs: z.number().nullable().optional(),
});

const question = {
  method: 'elicitation/create',
  params: { message: 'Your name?', requestedSchema: { type: 'object', properties: {} } },
};

async function work(handle, { tag, ask }) {
  const answers = ask ? await handle.requireInput({ question }) : undefined;
  await handle.complete(toolResult(undefined, { tag, answers }));
}

function createServer() {
  const tasks = new TasksExtension(store);
  const server = new McpServer({ name: settings.name, version: '1' }, { extensions: [tasks] });

  server.registerTool('work', { inputSchema }, async (args, ctx) => {
    nextId = args.id;
    const task = await tasks.create(ctx, { ttlMs: args.ttlMs });
    record('call', { tool: 'work', tag: args.tag, task: task.taskId });
    work(store.handle(task.taskId), args).catch(() => record('aborted', { task: task.taskId }));
    return task;
  });
  return server;
}

serve(toNodeHandler(createMcpHandler(createServer, settings.handler)));
