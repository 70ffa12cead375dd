"""The names of PyTorch's functions that a recording may let run as they are.

A composite operator is C++ that calls other operators, and a recording sees only those calls. If
it also reads or writes a tensor's memory, the recording misses that. So only the composites here
are decomposed. tools/audit_composites.py finds those that must stay off the list.
"""

# A name stands for its in-place form too, and for all of its overloads unless it gives one.
DECOMPOSED = frozenset(
    """
    __and__ __iand__ __ior__ __ixor__ __or__ __xor__ _autocast_to_full_precision
    _autocast_to_reduced_precision _batch_norm_impl_index _batch_norm_impl_index_backward
    _convolution _convolution_double_backward _convolution_mode _dim_arange _fused_rms_norm
    _has_compatible_shallow_copy_type _is_zerotensor _lu_with_info _nnpack_available
    _pad_circular _pad_enum _scaled_dot_product_attention_math
    _thnn_differentiable_gru_cell_backward _thnn_differentiable_lstm_cell_backward
    _thnn_fused_lstm_cell_backward _unpack_dual _upsample_bicubic2d_aa _upsample_bilinear2d_aa
    _upsample_lanczos2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d _use_cudnn_rnn_flatten_weight _weight_norm
    _weight_norm_differentiable_backward absolute adaptive_avg_pool1d adaptive_avg_pool2d
    adaptive_avg_pool3d adaptive_max_pool1d adjoint alpha_dropout arccos arccosh arcsin arcsinh
    arctan arctan2 arctanh argsort argwhere atleast_1d atleast_2d atleast_3d avg_pool1d
    batch_norm bilinear broadcast_tensors broadcast_to can_cast cartesian_prod cdist
    chain_matmul chalf chunk clip column_stack combinations concat concatenate conj
    conj_physical contiguous conv1d conv2d conv3d conv_tbc_backward conv_transpose1d
    conv_transpose2d conv_transpose3d corrcoef cosine_embedding_loss cosine_similarity cov cross
    cross_entropy_loss cudnn_is_acceptable cummaxmin_backward cumprod_backward
    cumulative_trapezoid data det diag diagflat diff dim divide dropout dsplit dstack einsum
    embedding_backward embedding_bag empty expand_as fake_quantize_per_channel_affine
    fake_quantize_per_channel_affine_cachemask_backward fake_quantize_per_tensor_affine
    fake_quantize_per_tensor_affine_cachemask_backward feature_alpha_dropout feature_dropout
    fft_fft fft_fft2 fft_fftn fft_fftshift fft_hfft fft_hfft2 fft_hfftn fft_ifft fft_ifft2
    fft_ifftn fft_ifftshift fft_ihfft fft_ihfft2 fft_ihfftn fft_irfft fft_irfft2 fft_irfftn
    fft_rfft fft_rfft2 fft_rfftn fill_diagonal fix flatten flatten_dense_tensors fliplr flipud
    float_power frobenius_norm fused_moving_avg_obs_fake_quant gather_backward ger get_device
    gradient greater greater_equal grid_sampler group_norm gru_cell hinge_embedding_loss
    histogramdd hsplit hstack imag index_select_backward infinitely_differentiable_gelu_backward
    inner instance_norm inverse is_complex is_conj is_contiguous is_distributed
    is_floating_point is_inference is_neg is_nonzero is_signed is_vulkan_available isclose
    isfinite isreal istft item kl_div kron l1_loss layer_norm less less_equal linalg_cholesky
    linalg_cond linalg_det linalg_diagonal linalg_eigh linalg_inv linalg_ldl_factor
    linalg_lu_factor linalg_matmul linalg_matrix_norm linalg_matrix_power linalg_matrix_rank
    linalg_multi_dot linalg_norm linalg_pinv linalg_slogdet linalg_solve linalg_solve_ex
    linalg_svd linalg_tensorinv linalg_tensorsolve linalg_vander linalg_vecdot linear
    log_sigmoid log_softmax logdet lstm_cell lu_solve mH mT margin_ranking_loss
    masked_select_backward matmul matrix_H matrix_exp matrix_exp_backward matrix_power max
    max_pool1d_with_indices max_pool2d max_pool3d meshgrid min moveaxis movedim msort
    multilabel_margin_loss multiply nanmean nanquantile narrow negative nll_loss nll_loss2d
    nll_loss_nd nonzero_numpy norm_except_dim not_equal nuclear_norm numel numpy_T one_hot orgqr
    outer pad pad_sequence pairwise_distance pdist pin_memory pinverse poisson_nll_loss positive
    prelu promote_types qr quantile rand randn ravel real relu6 repeat_interleave reshape
    reshape_as resolve_conj resolve_neg result_type rms_norm rnn_relu_cell rnn_tanh_cell
    row_stack rrelu scaled_dot_product_attention selu size slogdet slow_conv3d softmax
    special_digamma special_erf special_erfc special_erfinv special_exp2 special_expit
    special_expm1 special_gammainc special_gammaincc special_gammaln special_i0 special_log1p
    special_log_softmax special_logit special_logsumexp special_multigammaln special_ndtr
    special_polygamma special_psi special_round special_sinc special_softmax special_xlogy split
    square std std_mean stft stride subtract sum_to_size svd swapaxes swapdims sym_is_contiguous
    sym_numel sym_size sym_stride take_along_dim tensordot thnn_conv2d tile to to_dense
    to_dense_backward trace_backward trapezoid trapz triplet_margin_loss true_divide type_as
    unflatten unflatten_dense_tensors unsafe_chunk upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d value_selecting_reduction_backward vander var var_mean view_as vsplit
    vstack where
    ctc_loss.Tensor gru.input lstm.input max_pool1d rnn_relu.input rnn_tanh.input
    tensor_split.indices tensor_split.sections
    """.split()
)

# Members of Tensor that are no operator, and only call operators or read what guards cover.
TRANSPARENT_MEMBERS = frozenset(
    """
    H T __add__ __delitem__ __div__ __floordiv__ __iadd__ __idiv__ __ifloordiv__ __imod__ __imul__
    __invert__ __isub__ __len__ __mod__ __mul__ __radd__ __rand__ __rmul__ __ror__ __rxor__ __sub__
    __truediv__ _grad _grad= _post_accumulate_grad_hooks _post_accumulate_grad_hooks=
    _backward_hooks _parse_to _set_grad_enabled
    bfloat16 bool byte cdouble cfloat char cpu cuda device double dtype
    element_size float grad grad= grad_dtype grad_fn half imag= int is_cpu is_cuda is_ipu is_leaf
    is_maia is_meta is_mkldnn is_mps is_mtia is_nested is_quantized is_sparse is_sparse_csr
    is_vulkan is_xla is_xpu itemsize layout long mtia name names ndim ndimension output_nr real=
    requires_grad retains_grad short type volatile xpu
    """.split()
)
