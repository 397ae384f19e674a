<abi-corpus version="2.1" soname="libdcclient.so.1">
  <elf-function-symbols>
    <elf-symbol name="dc_all_gather" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_gather_v" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_reduce" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_to_all" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_to_all_list" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_to_all_rows" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_to_all_tensor" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_all_to_all_v" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_alloc" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_barrier" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_broadcast" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_close" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_combine" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_completion_fd" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dispatch" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_destroy" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_distribute" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_empty" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_from_local" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_full" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_gather" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_layout" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_local" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_strides" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_type" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_wrap" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_dtensor_zeros" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_event_create" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_event_destroy" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_event_query" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_event_record" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_event_wait" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_exchange_counts" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_free" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_gather" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_gather_v" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_abort" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_context" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_create" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_destroy" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_failure_flag" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_find" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_id" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_join" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_name" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_node" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_parent_rank" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_rank" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_set_timeout" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_shrink" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_size" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_split" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_status" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_group_stream" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_last_error" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_layout_from_dims_mapping" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_layout_parse" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_layout_piece" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_layout_to_dims_mapping" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_axes" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_axis_group" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_axis_name" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_axis_size" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_coordinate" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_create" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_destroy" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_find_axis" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_group" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_rank" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_size" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_slice" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_mesh_submesh" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_open" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_partial_all_gather" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_partial_recv" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_partial_send" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_recv" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_recv_shape" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_recv_shaped" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_redistribute" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_redistribute_new" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_reduce" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_reduce_scatter" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_reduce_scatter_v" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_refuse" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_rule_apply" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_rule_infer" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_scatter" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_scatter_v" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_send" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_send_shaped" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_status_name" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_adopt" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_create" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_destroy" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_native" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_sync" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_wait_event" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_stream_wait_stream" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_submit" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_type_name" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_type_size" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
    <elf-symbol name="dc_version" version="DCCLIENT_1" is-default-version="yes" type="func-type" binding="global-binding" visibility="default-visibility" is-defined="yes" />
  </elf-function-symbols>
  <abi-instr address-size="64" path="../client/lib/context/context.c" language="LANG_C11">
    <type-decl name="char" size-in-bits="8" id="a84c031d" />
    <enum-decl name="dc_status" id="4ff59e88">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_OK" value="0" />
      <enumerator name="DC_PENDING" value="1" />
      <enumerator name="DC_ERR_INVALID" value="2" />
      <enumerator name="DC_ERR_DAEMON" value="3" />
      <enumerator name="DC_ERR_VERSION" value="4" />
      <enumerator name="DC_ERR_MISMATCH" value="5" />
      <enumerator name="DC_ERR_TIMEOUT" value="6" />
      <enumerator name="DC_ERR_PEER" value="7" />
      <enumerator name="DC_ERR_ABORTED" value="8" />
      <enumerator name="DC_ERR_LIMIT" value="9" />
      <enumerator name="DC_ERR_NO_MEMORY" value="10" />
      <enumerator name="DC_ERR_DEVICE" value="11" />
      <enumerator name="DC_ERR_PERMISSION" value="12" />
      <enumerator name="DC_ERR_SYSTEM" value="13" />
    </enum-decl>
    <type-decl name="int" size-in-bits="32" id="95e97e5e" />
    <class-decl name="dc_context_options" is-struct="yes" visibility="default" id="206a3941" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="dc_context" type-id="f3513f1c" id="0c4720e5" />
    <typedef-decl name="dc_context_options" type-id="206a3941" id="7ec22d40" />
    <typedef-decl name="dc_status" type-id="4ff59e88" id="f42c8ca4" />
    <typedef-decl name="size_t" type-id="f0981eeb" id="b59d7dce" />
    <type-decl name="unnamed-enum-underlying-type-32" is-anonymous="yes" size-in-bits="32" alignment-in-bits="32" id="9cac1fee" />
    <type-decl name="unsigned long int" size-in-bits="64" id="f0981eeb" />
    <qualified-type-def type-id="a84c031d" const="yes" id="9b45d938" />
    <pointer-type-def type-id="9b45d938" size-in-bits="64" id="80f4b756" />
    <qualified-type-def type-id="7ec22d40" const="yes" id="62fd82d0" />
    <pointer-type-def type-id="62fd82d0" size-in-bits="64" id="cf152f8e" />
    <pointer-type-def type-id="0c4720e5" size-in-bits="64" id="beafdb7a" />
    <pointer-type-def type-id="beafdb7a" size-in-bits="64" id="7ed63ef0" />
    <pointer-type-def type-id="9efbfb11" size-in-bits="64" id="b9b212f5" />
    <pointer-type-def type-id="48b5725f" size-in-bits="64" id="eaa32e2f" />
    <type-decl name="void" id="48b5725f" />
    <function-decl name="dc_open" mangled-name="dc_open" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_open@@DCCLIENT_1">
      <parameter type-id="95e97e5e" />
      <parameter type-id="cf152f8e" />
      <parameter type-id="7ed63ef0" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_close" mangled-name="dc_close" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_close@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <return type-id="48b5725f" />
    </function-decl>
    <class-decl name="dc_context" is-struct="yes" visibility="default" is-declaration-only="yes" id="f3513f1c" />
    <function-type size-in-bits="64" id="9efbfb11">
      <parameter type-id="eaa32e2f" />
      <return type-id="95e97e5e" />
    </function-type>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/context/errors.c" language="LANG_C11">
    <enum-decl name="dc_type" id="9e3cd876">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_FLOAT32" value="1" />
      <enumerator name="DC_FLOAT64" value="2" />
      <enumerator name="DC_FLOAT16" value="3" />
      <enumerator name="DC_BFLOAT16" value="4" />
      <enumerator name="DC_FLOAT8_E4M3FN" value="5" />
      <enumerator name="DC_FLOAT8_E5M2" value="6" />
      <enumerator name="DC_INT8" value="7" />
      <enumerator name="DC_UINT8" value="8" />
      <enumerator name="DC_INT16" value="9" />
      <enumerator name="DC_INT32" value="10" />
      <enumerator name="DC_UINT32" value="11" />
      <enumerator name="DC_INT64" value="12" />
      <enumerator name="DC_UINT64" value="13" />
      <enumerator name="DC_BOOL" value="14" />
    </enum-decl>
    <typedef-decl name="dc_type" type-id="9e3cd876" id="4f74edba" />
    <function-decl name="dc_last_error" mangled-name="dc_last_error" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_last_error@@DCCLIENT_1">
      <return type-id="80f4b756" />
    </function-decl>
    <function-decl name="dc_status_name" mangled-name="dc_status_name" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_status_name@@DCCLIENT_1">
      <parameter type-id="f42c8ca4" />
      <return type-id="80f4b756" />
    </function-decl>
    <function-decl name="dc_version" mangled-name="dc_version" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_version@@DCCLIENT_1">
      <return type-id="80f4b756" />
    </function-decl>
    <function-decl name="dc_type_size" mangled-name="dc_type_size" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_type_size@@DCCLIENT_1">
      <parameter type-id="4f74edba" />
      <return type-id="b59d7dce" />
    </function-decl>
    <function-decl name="dc_type_name" mangled-name="dc_type_name" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_type_name@@DCCLIENT_1">
      <parameter type-id="4f74edba" />
      <return type-id="80f4b756" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/context/memory.c" language="LANG_C11">
    <pointer-type-def type-id="eaa32e2f" size-in-bits="64" id="63e171df" />
    <function-decl name="dc_alloc" mangled-name="dc_alloc" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_alloc@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="63e171df" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_free" mangled-name="dc_free" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_free@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="eaa32e2f" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/group/group.c" language="LANG_C11">
    <type-decl name="double" size-in-bits="64" id="a0eb0f08" />
    <class-decl name="dc_outcome" is-struct="yes" visibility="default" id="38ff6ed3" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="__uint64_t" type-id="f0981eeb" id="8910171f" />
    <typedef-decl name="dc_group" type-id="d91e502c" id="8390d76d" />
    <typedef-decl name="dc_outcome" type-id="38ff6ed3" id="d4edbe4e" />
    <typedef-decl name="dc_stream" type-id="d9bc2785" id="e47718a2" />
    <typedef-decl name="uint64_t" type-id="8910171f" id="9c313c2d" />
    <qualified-type-def type-id="8390d76d" const="yes" id="e5af8fbd" />
    <pointer-type-def type-id="e5af8fbd" size-in-bits="64" id="2a5f0ab5" />
    <qualified-type-def type-id="95e97e5e" const="yes" id="2448a865" />
    <pointer-type-def type-id="2448a865" size-in-bits="64" id="6d60f45d" />
    <pointer-type-def type-id="6d60f45d" size-in-bits="64" id="a6a0d755" />
    <pointer-type-def type-id="8390d76d" size-in-bits="64" id="b004ad4a" />
    <pointer-type-def type-id="b004ad4a" size-in-bits="64" id="775cee20" />
    <pointer-type-def type-id="d4edbe4e" size-in-bits="64" id="bc789753" />
    <pointer-type-def type-id="e47718a2" size-in-bits="64" id="9dd1b5a5" />
    <pointer-type-def type-id="9dd1b5a5" size-in-bits="64" id="0020d01d" />
    <function-decl name="dc_group_status" mangled-name="dc_group_status" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_status@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="bc789753" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_failure_flag" mangled-name="dc_group_failure_flag" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_failure_flag@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="a6a0d755" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_abort" mangled-name="dc_group_abort" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_abort@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="80f4b756" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_destroy" mangled-name="dc_group_destroy" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_destroy@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_stream" mangled-name="dc_group_stream" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_stream@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="0020d01d" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_set_timeout" mangled-name="dc_group_set_timeout" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_set_timeout@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="a0eb0f08" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_find" mangled-name="dc_group_find" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_find@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="775cee20" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_rank" mangled-name="dc_group_rank" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_rank@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_group_size" mangled-name="dc_group_size" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_size@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_group_id" mangled-name="dc_group_id" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_id@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_group_name" mangled-name="dc_group_name" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_name@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <return type-id="80f4b756" />
    </function-decl>
    <function-decl name="dc_group_context" mangled-name="dc_group_context" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_context@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <return type-id="beafdb7a" />
    </function-decl>
    <function-decl name="dc_group_node" mangled-name="dc_group_node" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_node@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <parameter type-id="95e97e5e" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_group_parent_rank" mangled-name="dc_group_parent_rank" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_parent_rank@@DCCLIENT_1">
      <parameter type-id="2a5f0ab5" />
      <parameter type-id="95e97e5e" />
      <return type-id="95e97e5e" />
    </function-decl>
    <class-decl name="dc_group" is-struct="yes" visibility="default" is-declaration-only="yes" id="d91e502c" />
    <class-decl name="dc_stream" is-struct="yes" visibility="default" is-declaration-only="yes" id="d9bc2785" />
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/group/join.c" language="LANG_C11">
    <class-decl name="dc_group_options" is-struct="yes" visibility="default" id="b0895351" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="dc_group_options" type-id="b0895351" id="2ab93718" />
    <type-decl name="unsigned int" size-in-bits="32" id="f0981eec" />
    <qualified-type-def type-id="2ab93718" const="yes" id="ac83e1a8" />
    <pointer-type-def type-id="ac83e1a8" size-in-bits="64" id="159bffa6" />
    <function-decl name="dc_group_join" mangled-name="dc_group_join" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_join@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="159bffa6" />
      <parameter type-id="775cee20" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_split" mangled-name="dc_group_split" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_split@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="159bffa6" />
      <parameter type-id="775cee20" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_create" mangled-name="dc_group_create" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_create@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="6d60f45d" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="159bffa6" />
      <parameter type-id="775cee20" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_group_shrink" mangled-name="dc_group_shrink" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_group_shrink@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="159bffa6" />
      <parameter type-id="775cee20" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/mesh/dtensor.c" language="LANG_C11">
    <type-decl name="bool" size-in-bits="8" id="c894953d" />
    <array-type-def dimensions="1" type-id="26a90f95" size-in-bits="512" id="460b55b1">
      <subrange length="8" type-id="f0981eeb" id="56e0c0b1" />
    </array-type-def>
    <array-type-def dimensions="1" type-id="a84c031d" size-in-bits="320" id="36c46961">
      <subrange length="40" type-id="f0981eeb" id="8f80b239" />
    </array-type-def>
    <array-type-def dimensions="1" type-id="a84c031d" size-in-bits="infinite" id="e84913bd">
      <subrange length="infinite" type-id="f0981eeb" id="031f2035" />
    </array-type-def>
    <array-type-def dimensions="1" type-id="1e597c2d" size-in-bits="768" id="18fd410a">
      <subrange length="8" type-id="f0981eeb" id="56e0c0b1" />
    </array-type-def>
    <array-type-def dimensions="1" type-id="431b0918" size-in-bits="3072" id="fc9a8782">
      <subrange length="8" type-id="f0981eeb" id="56e0c0b1" />
    </array-type-def>
    <enum-decl name="dc_placement_kind" id="f2e3f86c">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_REPLICATE" value="0" />
      <enumerator name="DC_SHARD" value="1" />
      <enumerator name="DC_PARTIAL" value="2" />
    </enum-decl>
    <enum-decl name="dc_reduction" id="c2b1ba1b">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_SUM" value="1" />
      <enumerator name="DC_PROD" value="2" />
      <enumerator name="DC_MIN" value="3" />
      <enumerator name="DC_MAX" value="4" />
      <enumerator name="DC_AVG" value="5" />
      <enumerator name="DC_BAND" value="6" />
      <enumerator name="DC_BOR" value="7" />
      <enumerator name="DC_BXOR" value="8" />
    </enum-decl>
    <array-type-def dimensions="1" type-id="9da381c4" size-in-bits="512" id="e9d3a943">
      <subrange length="8" type-id="f0981eeb" id="56e0c0b1" />
    </array-type-def>
    <type-decl name="long int" size-in-bits="64" id="95e97e5f" />
    <type-decl name="short int" size-in-bits="16" id="95e97e60" />
    <class-decl name="__pthread_internal_list" is-struct="yes" visibility="default" id="0e01899c" is-declaration-only="yes">
      </class-decl>
    <class-decl name="__pthread_mutex_s" is-struct="yes" visibility="default" id="4c734837" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_dtensor" is-struct="yes" visibility="default" id="52fb606a" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_layout" is-struct="yes" visibility="default" id="2bc1821f" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_mesh" is-struct="yes" visibility="default" id="46a795dc" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_placement" is-struct="yes" visibility="default" id="63381d20" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_shape" is-struct="yes" visibility="default" id="172a9dc6" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_tensor" is-struct="yes" visibility="default" id="92398244" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dcc_layout" is-struct="yes" visibility="default" id="0a9c7bc4" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dcc_line" is-struct="yes" visibility="default" id="431b0918" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="__int64_t" type-id="95e97e5f" id="0c9942d2" />
    <typedef-decl name="__pthread_list_t" type-id="0e01899c" id="518fb49c" />
    <typedef-decl name="__uint32_t" type-id="f0981eec" id="62f1140c" />
    <typedef-decl name="dc_dtensor" type-id="52fb606a" id="6e0f0ab3" />
    <typedef-decl name="dc_layout" type-id="2bc1821f" id="69042cc4" />
    <typedef-decl name="dc_mesh" type-id="46a795dc" id="9b959003" />
    <typedef-decl name="dc_placement" type-id="63381d20" id="1e597c2d" />
    <typedef-decl name="dc_placement_kind" type-id="f2e3f86c" id="7770ccd8" />
    <typedef-decl name="dc_reduction" type-id="c2b1ba1b" id="c58adab7" />
    <typedef-decl name="dc_shape" type-id="172a9dc6" id="49348c37" />
    <typedef-decl name="dc_tensor" type-id="92398244" id="01af14f3" />
    <typedef-decl name="int64_t" type-id="0c9942d2" id="9da381c4" />
    <typedef-decl name="pthread_mutex_t" type-id="70681f9b" id="7a6844eb" />
    <typedef-decl name="uint32_t" type-id="62f1140c" id="8f92235e" />
    <array-type-def dimensions="1" type-id="8f92235e" size-in-bits="infinite" id="1e7b9b2b">
      <subrange length="infinite" type-id="f0981eeb" id="031f2035" />
    </array-type-def>
    <array-type-def dimensions="1" type-id="9c313c2d" size-in-bits="256" id="85c64d26">
      <subrange length="4" type-id="f0981eeb" id="16fe7105" />
    </array-type-def>
    <union-decl name="pthread_mutex_t" size-in-bits="320" naming-typedef-id="7a6844eb" visibility="default" id="70681f9b">
      <data-member access="public">
        <var-decl name="__data" type-id="4c734837" visibility="default" />
      </data-member>
      <data-member access="public">
        <var-decl name="__size" type-id="36c46961" visibility="default" />
      </data-member>
      <data-member access="public">
        <var-decl name="__align" type-id="95e97e5f" visibility="default" />
      </data-member>
    </union-decl>
    <pointer-type-def type-id="0e01899c" size-in-bits="64" id="4d98cd5a" />
    <pointer-type-def type-id="a84c031d" size-in-bits="64" id="26a90f95" />
    <qualified-type-def type-id="6e0f0ab3" const="yes" id="293bc183" />
    <pointer-type-def type-id="293bc183" size-in-bits="64" id="9211dd0b" />
    <qualified-type-def type-id="69042cc4" const="yes" id="4cd2f2b4" />
    <pointer-type-def type-id="4cd2f2b4" size-in-bits="64" id="8e13eeba" />
    <qualified-type-def type-id="9b959003" const="yes" id="529984f3" />
    <pointer-type-def type-id="529984f3" size-in-bits="64" id="e0ac219b" />
    <qualified-type-def type-id="01af14f3" const="yes" id="aeea2263" />
    <pointer-type-def type-id="aeea2263" size-in-bits="64" id="a393f8eb" />
    <qualified-type-def type-id="9da381c4" const="yes" id="f07b7694" />
    <pointer-type-def type-id="f07b7694" size-in-bits="64" id="505bed1a" />
    <pointer-type-def type-id="6e0f0ab3" size-in-bits="64" id="3ae97d68" />
    <pointer-type-def type-id="3ae97d68" size-in-bits="64" id="ff902ee6" />
    <pointer-type-def type-id="9b959003" size-in-bits="64" id="f7a2c3da" />
    <function-decl name="dc_dtensor_destroy" mangled-name="dc_dtensor_destroy" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_destroy@@DCCLIENT_1">
      <parameter type-id="3ae97d68" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_empty" mangled-name="dc_dtensor_empty" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_empty@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="4f74edba" />
      <parameter type-id="ff902ee6" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_full" mangled-name="dc_dtensor_full" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_full@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="4f74edba" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ff902ee6" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_zeros" mangled-name="dc_dtensor_zeros" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_zeros@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="4f74edba" />
      <parameter type-id="ff902ee6" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_layout" mangled-name="dc_dtensor_layout" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_layout@@DCCLIENT_1">
      <parameter type-id="9211dd0b" />
      <return type-id="8e13eeba" />
    </function-decl>
    <function-decl name="dc_dtensor_strides" mangled-name="dc_dtensor_strides" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_strides@@DCCLIENT_1">
      <parameter type-id="9211dd0b" />
      <return type-id="505bed1a" />
    </function-decl>
    <function-decl name="dc_dtensor_local" mangled-name="dc_dtensor_local" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_local@@DCCLIENT_1">
      <parameter type-id="9211dd0b" />
      <return type-id="a393f8eb" />
    </function-decl>
    <function-decl name="dc_dtensor_type" mangled-name="dc_dtensor_type" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_type@@DCCLIENT_1">
      <parameter type-id="9211dd0b" />
      <return type-id="4f74edba" />
    </function-decl>
    <class-decl name="dcp_shape" is-struct="yes" visibility="default" is-declaration-only="yes" id="c7951426" />
    <class-decl name="dcp_layout" is-struct="yes" visibility="default" is-declaration-only="yes" id="9f215dff" />
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/mesh/layout.c" language="LANG_C11">
    <enum-decl name="dc_direction" id="5b693edb">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_FORWARD" value="0" />
      <enumerator name="DC_REVERSE" value="1" />
    </enum-decl>
    <enum-decl name="dc_rule" id="7faac180">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_RULE_DATA_PARALLEL" value="1" />
      <enumerator name="DC_RULE_REPLICATED" value="2" />
    </enum-decl>
    <typedef-decl name="dc_direction" type-id="5b693edb" id="ff47177f" />
    <typedef-decl name="dc_rule" type-id="7faac180" id="3c487e0c" />
    <qualified-type-def type-id="c58adab7" const="yes" id="fb4a54c7" />
    <pointer-type-def type-id="fb4a54c7" size-in-bits="64" id="8303b117" />
    <pointer-type-def type-id="69042cc4" size-in-bits="64" id="812081f7" />
    <pointer-type-def type-id="c58adab7" size-in-bits="64" id="06816f60" />
    <pointer-type-def type-id="49348c37" size-in-bits="64" id="5a40addc" />
    <pointer-type-def type-id="95e97e5e" size-in-bits="64" id="7292109c" />
    <class-decl name="dc_group" is-struct="yes" visibility="default" is-declaration-only="yes" id="d91e502d" />
    <function-decl name="dc_layout_parse" mangled-name="dc_layout_parse" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_layout_parse@@DCCLIENT_1">
      <parameter type-id="812081f7" />
      <parameter type-id="80f4b756" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_layout_from_dims_mapping" mangled-name="dc_layout_from_dims_mapping" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_layout_from_dims_mapping@@DCCLIENT_1">
      <parameter type-id="812081f7" />
      <parameter type-id="6d60f45d" />
      <parameter type-id="8303b117" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_layout_to_dims_mapping" mangled-name="dc_layout_to_dims_mapping" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_layout_to_dims_mapping@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="7292109c" />
      <parameter type-id="06816f60" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_layout_piece" mangled-name="dc_layout_piece" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_layout_piece@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="5a40addc" />
      <parameter type-id="5a40addc" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_rule_infer" mangled-name="dc_rule_infer" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_rule_infer@@DCCLIENT_1">
      <parameter type-id="3c487e0c" />
      <parameter type-id="ff47177f" />
      <parameter type-id="812081f7" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="812081f7" />
      <parameter type-id="b59d7dce" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/mesh/mesh.c" language="LANG_C11">
    <class-decl name="dc_mesh_options" is-struct="yes" visibility="default" id="8d915001" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="dc_mesh_options" type-id="8d915001" id="2270368a" />
    <qualified-type-def type-id="80f4b756" const="yes" id="b99c00c9" />
    <pointer-type-def type-id="b99c00c9" size-in-bits="64" id="13956559" />
    <qualified-type-def type-id="2270368a" const="yes" id="aab8737a" />
    <pointer-type-def type-id="aab8737a" size-in-bits="64" id="105d86f0" />
    <pointer-type-def type-id="f7a2c3da" size-in-bits="64" id="c53a72d0" />
    <class-decl name="dc_group" is-struct="yes" visibility="default" is-declaration-only="yes" id="d91e502e" />
    <function-decl name="dc_mesh_destroy" mangled-name="dc_mesh_destroy" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_destroy@@DCCLIENT_1">
      <parameter type-id="f7a2c3da" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_mesh_create" mangled-name="dc_mesh_create" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_create@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="105d86f0" />
      <parameter type-id="c53a72d0" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_mesh_group" mangled-name="dc_mesh_group" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_group@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <return type-id="b004ad4a" />
    </function-decl>
    <function-decl name="dc_mesh_size" mangled-name="dc_mesh_size" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_size@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_mesh_axes" mangled-name="dc_mesh_axes" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_axes@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_mesh_axis_size" mangled-name="dc_mesh_axis_size" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_axis_size@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <parameter type-id="95e97e5e" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_mesh_axis_name" mangled-name="dc_mesh_axis_name" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_axis_name@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <parameter type-id="95e97e5e" />
      <return type-id="80f4b756" />
    </function-decl>
    <function-decl name="dc_mesh_find_axis" mangled-name="dc_mesh_find_axis" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_find_axis@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <parameter type-id="80f4b756" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_mesh_rank" mangled-name="dc_mesh_rank" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_rank@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <parameter type-id="6d60f45d" />
      <return type-id="95e97e5e" />
    </function-decl>
    <function-decl name="dc_mesh_coordinate" mangled-name="dc_mesh_coordinate" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_coordinate@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="7292109c" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_mesh_slice" mangled-name="dc_mesh_slice" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_slice@@DCCLIENT_1">
      <parameter type-id="e0ac219b" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="c53a72d0" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_mesh_submesh" mangled-name="dc_mesh_submesh" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_submesh@@DCCLIENT_1">
      <parameter type-id="f7a2c3da" />
      <parameter type-id="6d60f45d" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="c53a72d0" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_mesh_axis_group" mangled-name="dc_mesh_axis_group" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_mesh_axis_group@@DCCLIENT_1">
      <parameter type-id="f7a2c3da" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="775cee20" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/mesh/pieces.c" language="LANG_C11">
    <function-decl name="dc_dtensor_wrap" mangled-name="dc_dtensor_wrap" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_wrap@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="4f74edba" />
      <parameter type-id="a393f8eb" />
      <parameter type-id="ff902ee6" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_from_local" mangled-name="dc_dtensor_from_local" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_from_local@@DCCLIENT_1">
      <parameter type-id="8e13eeba" />
      <parameter type-id="4f74edba" />
      <parameter type-id="a393f8eb" />
      <parameter type-id="ff902ee6" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/mesh/redistribute.c" language="LANG_C11">
    <qualified-type-def type-id="3ae97d68" const="yes" id="a8f3d6bb" />
    <pointer-type-def type-id="a8f3d6bb" size-in-bits="64" id="88dac643" />
    <class-decl name="dc_stream" is-struct="yes" visibility="default" is-declaration-only="yes" id="d9bc2786" />
    <function-decl name="dc_redistribute" mangled-name="dc_redistribute" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_redistribute@@DCCLIENT_1">
      <parameter type-id="88dac643" />
      <parameter type-id="88dac643" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_redistribute_new" mangled-name="dc_redistribute_new" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_redistribute_new@@DCCLIENT_1">
      <parameter type-id="88dac643" />
      <parameter type-id="8e13eeba" />
      <parameter type-id="ff902ee6" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_rule_apply" mangled-name="dc_rule_apply" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_rule_apply@@DCCLIENT_1">
      <parameter type-id="3c487e0c" />
      <parameter type-id="88dac643" />
      <parameter type-id="ff902ee6" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="812081f7" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_distribute" mangled-name="dc_dtensor_distribute" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_distribute@@DCCLIENT_1">
      <parameter type-id="a393f8eb" />
      <parameter type-id="3ae97d68" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dtensor_gather" mangled-name="dc_dtensor_gather" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dtensor_gather@@DCCLIENT_1">
      <parameter type-id="9211dd0b" />
      <parameter type-id="a393f8eb" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/op/all_to_all.c" language="LANG_C11">
    <pointer-type-def type-id="01af14f3" size-in-bits="64" id="499ed182" />
    <class-decl name="dc_stream" is-struct="yes" visibility="default" is-declaration-only="yes" id="d9bc2787" />
    <function-decl name="dc_all_to_all_list" mangled-name="dc_all_to_all_list" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_to_all_list@@DCCLIENT_1">
      <parameter type-id="a393f8eb" />
      <parameter type-id="499ed182" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_to_all_tensor" mangled-name="dc_all_to_all_tensor" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_to_all_tensor@@DCCLIENT_1">
      <parameter type-id="a393f8eb" />
      <parameter type-id="a393f8eb" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_to_all_rows" mangled-name="dc_all_to_all_rows" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_to_all_rows@@DCCLIENT_1">
      <parameter type-id="a393f8eb" />
      <parameter type-id="505bed1a" />
      <parameter type-id="a393f8eb" />
      <parameter type-id="505bed1a" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/op/collectives.c" language="LANG_C11">
    <qualified-type-def type-id="b59d7dce" const="yes" id="d0fa5dde" />
    <pointer-type-def type-id="d0fa5dde" size-in-bits="64" id="ee21e71c" />
    <class-decl name="dc_stream" is-struct="yes" visibility="default" is-declaration-only="yes" id="d9bc2788" />
    <function-decl name="dc_barrier" mangled-name="dc_barrier" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_barrier@@DCCLIENT_1">
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_reduce" mangled-name="dc_all_reduce" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_reduce@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="c58adab7" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_reduce" mangled-name="dc_reduce" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_reduce@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="c58adab7" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_broadcast" mangled-name="dc_broadcast" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_broadcast@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_gather" mangled-name="dc_all_gather" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_gather@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_reduce_scatter" mangled-name="dc_reduce_scatter" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_reduce_scatter@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="c58adab7" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_gather" mangled-name="dc_gather" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_gather@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_scatter" mangled-name="dc_scatter" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_scatter@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_to_all" mangled-name="dc_all_to_all" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_to_all@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_to_all_v" mangled-name="dc_all_to_all_v" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_to_all_v@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_all_gather_v" mangled-name="dc_all_gather_v" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_all_gather_v@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_reduce_scatter_v" mangled-name="dc_reduce_scatter_v" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_reduce_scatter_v@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="c58adab7" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_gather_v" mangled-name="dc_gather_v" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_gather_v@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_scatter_v" mangled-name="dc_scatter_v" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_scatter_v@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="ee21e71c" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/op/experts.c" language="LANG_C11">
    <class-decl name="dc_routing" is-struct="yes" visibility="default" id="0440f309" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="dc_routing" type-id="0440f309" id="5d530bbc" />
    <qualified-type-def type-id="5d530bbc" const="yes" id="e753b5cc" />
    <pointer-type-def type-id="e753b5cc" size-in-bits="64" id="0ec75912" />
    <pointer-type-def type-id="9da381c4" size-in-bits="64" id="cb785ebf" />
    <function-decl name="dc_exchange_counts" mangled-name="dc_exchange_counts" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_exchange_counts@@DCCLIENT_1">
      <parameter type-id="505bed1a" />
      <parameter type-id="cb785ebf" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_dispatch" mangled-name="dc_dispatch" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_dispatch@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="0ec75912" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_combine" mangled-name="dc_combine" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_combine@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="0ec75912" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/op/messages.c" language="LANG_C11">
    <function-decl name="dc_send" mangled-name="dc_send" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_send@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_recv" mangled-name="dc_recv" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_recv@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_send_shaped" mangled-name="dc_send_shaped" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_send_shaped@@DCCLIENT_1">
      <parameter type-id="a393f8eb" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_recv_shape" mangled-name="dc_recv_shape" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_recv_shape@@DCCLIENT_1">
      <parameter type-id="5a40addc" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_recv_shaped" mangled-name="dc_recv_shaped" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_recv_shaped@@DCCLIENT_1">
      <parameter type-id="63e171df" />
      <parameter type-id="5a40addc" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_partial_send" mangled-name="dc_partial_send" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_partial_send@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_partial_recv" mangled-name="dc_partial_recv" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_partial_recv@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="95e97e5e" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_partial_all_gather" mangled-name="dc_partial_all_gather" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_partial_all_gather@@DCCLIENT_1">
      <parameter type-id="eaa32e2f" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="4f74edba" />
      <parameter type-id="b004ad4a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/op/submit.c" language="LANG_C11">
    <enum-decl name="dc_op_kind" id="538a69fc">
      <underlying-type type-id="9cac1fee" />
      <enumerator name="DC_OP_BARRIER" value="1" />
      <enumerator name="DC_OP_ALL_REDUCE" value="2" />
      <enumerator name="DC_OP_REDUCE" value="3" />
      <enumerator name="DC_OP_BROADCAST" value="4" />
      <enumerator name="DC_OP_ALL_GATHER" value="5" />
      <enumerator name="DC_OP_REDUCE_SCATTER" value="6" />
      <enumerator name="DC_OP_GATHER" value="7" />
      <enumerator name="DC_OP_SCATTER" value="8" />
      <enumerator name="DC_OP_ALL_TO_ALL" value="9" />
      <enumerator name="DC_OP_ALL_GATHER_V" value="10" />
      <enumerator name="DC_OP_REDUCE_SCATTER_V" value="11" />
      <enumerator name="DC_OP_GATHER_V" value="12" />
      <enumerator name="DC_OP_SCATTER_V" value="13" />
      <enumerator name="DC_OP_ALL_TO_ALL_V" value="14" />
      <enumerator name="DC_OP_SEND" value="15" />
      <enumerator name="DC_OP_RECV" value="16" />
    </enum-decl>
    <class-decl name="dc_op" is-struct="yes" visibility="default" id="f609baca" is-declaration-only="yes">
      </class-decl>
    <class-decl name="dc_operand" is-struct="yes" visibility="default" id="6350837e" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="dc_op" type-id="f609baca" id="dacc546d" />
    <typedef-decl name="dc_op_kind" type-id="538a69fc" id="3f03b218" />
    <typedef-decl name="dc_operand" type-id="6350837e" id="4e9caba7" />
    <qualified-type-def type-id="dacc546d" const="yes" id="4dc4699d" />
    <pointer-type-def type-id="4dc4699d" size-in-bits="64" id="23326b15" />
    <function-decl name="dc_refuse" mangled-name="dc_refuse" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_refuse@@DCCLIENT_1">
      <parameter type-id="23326b15" />
      <parameter type-id="80f4b756" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_submit" mangled-name="dc_submit" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_submit@@DCCLIENT_1">
      <parameter type-id="23326b15" />
      <parameter type-id="b59d7dce" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/stream/event.c" language="LANG_C11">
    <typedef-decl name="dc_event" type-id="a3d5133f" id="9aad2c76" />
    <pointer-type-def type-id="9aad2c76" size-in-bits="64" id="dd4da767" />
    <pointer-type-def type-id="dd4da767" size-in-bits="64" id="ae3e5e37" />
    <function-decl name="dc_event_create" mangled-name="dc_event_create" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_event_create@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="ae3e5e37" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_event_destroy" mangled-name="dc_event_destroy" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_event_destroy@@DCCLIENT_1">
      <parameter type-id="dd4da767" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_event_record" mangled-name="dc_event_record" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_event_record@@DCCLIENT_1">
      <parameter type-id="dd4da767" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_event_query" mangled-name="dc_event_query" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_event_query@@DCCLIENT_1">
      <parameter type-id="dd4da767" />
      <parameter type-id="bc789753" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_event_wait" mangled-name="dc_event_wait" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_event_wait@@DCCLIENT_1">
      <parameter type-id="dd4da767" />
      <parameter type-id="a0eb0f08" />
      <parameter type-id="bc789753" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_stream_wait_event" mangled-name="dc_stream_wait_event" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_wait_event@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="9dd1b5a5" />
      <parameter type-id="dd4da767" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_stream_wait_stream" mangled-name="dc_stream_wait_stream" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_wait_stream@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="9dd1b5a5" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_completion_fd" mangled-name="dc_completion_fd" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_completion_fd@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="7292109c" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <class-decl name="dc_event" is-struct="yes" visibility="default" is-declaration-only="yes" id="a3d5133f" />
  </abi-instr>
  <abi-instr address-size="64" path="../client/lib/stream/stream.c" language="LANG_C11">
    <class-decl name="dc_stream_options" is-struct="yes" visibility="default" id="13255320" is-declaration-only="yes">
      </class-decl>
    <typedef-decl name="dc_stream_options" type-id="13255320" id="330a2793" />
    <qualified-type-def type-id="330a2793" const="yes" id="54f87dc3" />
    <pointer-type-def type-id="54f87dc3" size-in-bits="64" id="ac2e35cb" />
    <function-decl name="dc_stream_create" mangled-name="dc_stream_create" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_create@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="ac2e35cb" />
      <parameter type-id="0020d01d" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_stream_adopt" mangled-name="dc_stream_adopt" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_adopt@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="eaa32e2f" />
      <parameter type-id="0020d01d" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_stream_native" mangled-name="dc_stream_native" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_native@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="9dd1b5a5" />
      <parameter type-id="63e171df" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_stream_sync" mangled-name="dc_stream_sync" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_sync@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
    <function-decl name="dc_stream_destroy" mangled-name="dc_stream_destroy" visibility="default" binding="global" size-in-bits="64" elf-symbol-id="dc_stream_destroy@@DCCLIENT_1">
      <parameter type-id="beafdb7a" />
      <parameter type-id="9dd1b5a5" />
      <return type-id="f42c8ca4" />
    </function-decl>
  </abi-instr>
</abi-corpus>
